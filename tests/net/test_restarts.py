"""A process is killed and restarted mid-run: the rest carries on, and accounts for every dump."""

import re
import signal
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest

from harness import assert_refused, command, random_dump, xengine
from xengine.model import Flag
from xengine.net import Publisher, Subscriber

# Like a telescope, this goes by the wall clock, so time moves on while it is dead.
SHARD = """
import sys, time, numpy as np
from xengine.model import Array, Band, Clock, Visibilities
from xengine.net import Publisher

endpoint, channel = sys.argv[1], int(sys.argv[2])
publisher, telescope = Publisher(endpoint, policy="live"), Array.from_shape(1, 1).telescope
first = int(time.time() * 50)
for index in range(first, first + 50 * 60):
    time.sleep(max(index / 50 - time.time(), 0))
    arrays = np.complex64([[index % 1000 + 1j * channel]]), np.int64([[10]]), np.uint16([[0]])
    band = Band(1, channel_offset=channel)
    publisher.publish(Visibilities(*arrays, index * 10, 10, telescope, band, Clock(0, 500.0)))
"""


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("s")  # short enough for a socket's path


@pytest.fixture
def start():
    started = []

    def start(words, **options):
        started.append(subprocess.Popen(words, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def shard(endpoint, channel):
    return [sys.executable, "-c", SHARD, endpoint, str(channel)]


def read_until(subscriber, done):
    dumps, deadline = [subscriber.receive()], time.monotonic() + 30
    while not done(dumps):
        assert time.monotonic() < deadline
        dumps.append(subscriber.receive())
    return dumps


def test_a_publisher_is_killed_and_restarted(folder, start, caplog):
    endpoint = f"ipc://{folder}/dumps"
    publisher = start(shard(endpoint, 0))
    with Subscriber(endpoint, timeout_seconds=30) as subscriber:
        dumps = read_until(subscriber, lambda got: len(got) == 10)
        publisher.kill()
        publisher.wait()
        while (dump := subscriber.receive(0.3)) is not None:
            dumps.append(dump)
        start(shard(endpoint, 0))
        dumps += read_until(subscriber, lambda got: len(got) == 10)
    indices, counters = [dump.first_sample // 10 for dump in dumps], subscriber.counters()
    assert [dump.vis.item() for dump in dumps] == [index % 1000 for index in indices]
    assert counters["publisher_restarts"] == 1 and counters["dumps_lost"] > 0
    assert len(dumps) + counters["dumps_lost"] == indices[-1] - indices[0] + 1
    assert "left before its end" in caplog.text


def test_a_shard_is_killed_and_restarted(folder, start):
    endpoints = [f"ipc://{folder}/{channel}" for channel in range(2)]
    shards = [start(shard(endpoint, channel)) for channel, endpoint in enumerate(endpoints)]
    with Subscriber(endpoints, deadline_seconds=0.5, timeout_seconds=30) as subscriber:
        read_until(subscriber, lambda got: not got[-1].flags.any())
        missing_before = subscriber.counters()["ranges_missing"]
        shards[1].kill()
        shards[1].wait()
        dumps = read_until(subscriber, lambda got: got[-1].flags[1].any())
        start(shard(endpoints[1], 1))
        dumps += read_until(subscriber, lambda got: not got[-1].flags.any())
    indices = np.array([dump.first_sample // 10 for dump in dumps])
    vis, flags = (np.array([getattr(dump, name)[:, 0] for dump in dumps]) for name in ("vis", "flags"))
    assert (np.diff(indices) == 1).all() and not flags[:, 0].any()
    assert (vis == (indices[:, None] % 1000 + [0, 1j]) * (flags == 0)).all()
    assert (flags == Flag.NO_DATA).sum() == subscriber.counters()["ranges_missing"] - missing_before > 0


def test_a_subscriber_is_killed_and_replay_waits_for_the_next(folder, start):
    with Publisher("tcp://127.0.0.1:*") as publisher:
        first = start(command("listen", publisher.endpoint), stdout=subprocess.PIPE)
        for index in range(5):
            assert publisher.publish(random_dump(index), timeout_seconds=30)
            assert first.stdout.readline().startswith(f"sample {100 * index}  4 inputs x 3 channels")
        first.kill()
        first.wait()
        index = 5
        while publisher.publish(random_dump(index), timeout_seconds=0.1):  # until the loss is noticed
            index += 1
            time.sleep(0.05)
        second = start(
            command("listen", publisher.endpoint, "--out", folder / "a.npz"), stderr=subprocess.PIPE
        )
        for later in range(index, 100):
            assert publisher.publish(random_dump(later), timeout_seconds=30)
    log = second.communicate(timeout=30)[1]
    assert second.returncode == 0
    assert re.search(f"received {100 - index} dumps, dumps lost 0, dumps before joining {index}$", log)
    saved = np.load(folder / "a.npz")
    assert (saved["vis"] == [random_dump(later).vis for later in range(index, 100)]).all()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_listen_completes_its_file_on_a_signal(folder, start, number):
    with closing(Publisher("tcp://127.0.0.1:*")) as publisher:
        listener = start(command("listen", publisher.endpoint, "--out", folder / "a.npz"))
        sent, deadline = 0, time.monotonic() + 30
        while not any(folder.iterdir()) and sent < 2000 and time.monotonic() < deadline:
            sent += publisher.publish(random_dump(sent, inputs=64), timeout_seconds=1)
        listener.send_signal(number)
        assert listener.wait(30) == 0
    assert [path.name for path in folder.iterdir()] == ["a.npz"]
    vis = np.load(folder / "a.npz")["vis"]
    assert (vis == [random_dump(index, inputs=64).vis for index in range(len(vis))]).all()


def test_listen_refuses_in_one_line_and_leaves_no_file(folder):
    assert_refused(xengine("listen", "dumps.npz"), "is not an endpoint")
    silence = xengine("listen", f"ipc://{folder}/none", "--timeout", 0.1, "--out", folder / "a.npz")
    assert_refused(silence, "no dump came")
    assert not any(folder.iterdir())
