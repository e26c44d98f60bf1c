"""`xengine correlate`, from files to files and to other processes."""

import json
import os
import socket
import subprocess

import numpy as np
import pytest
import zmq

import oracle
from harness import assert_refused, command, xengine

# Shape, samples a dump, and the sums V[0,0], V[1,0], trace and below-diagonal total that come with the data.
REAL = {
    "tart/tart_gps.ci8": (
        (8192, 8, 24),
        3000,
        (43452258, -4584258 - 3083258j, 1060810060, -97390757 + 65680799j),
    ),
    "lwa/lwana_sun.ci8": ((1, 312, 128), 1, (3271, -39 - 54j, 407252, 24020 - 10957j)),
}
SHAPE = "--inputs", 3, "--channels", 2, "--integration-samples", 100


@pytest.fixture
def capture(tmp_path):
    oracle.random_voltages(0, 250, 2, 3).tofile(tmp_path / "capture.ci8")
    return tmp_path / "capture.ci8"


def receive(endpoint):
    """The dumps of one run, read with pyzmq alone."""
    with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.rcvtimeo = 90_000
        subscriber.subscribe(b"")
        subscriber.connect(endpoint)
        while True:
            _, header, *frames = subscriber.recv_multipart()
            header = json.loads(header)
            if header["kind"] == "end":
                return
            pairs = zip(header["arrays"], frames, strict=True)
            yield header | {
                a["name"]: np.frombuffer(frame, a["dtype"]).reshape(a["shape"]) for a, frame in pairs
            }


@pytest.mark.parametrize("name", REAL)
def test_a_real_capture_reaches_another_process_bit_exact(shared_data, tmp_path_factory, backend, name):
    shape, length, known = REAL[name]
    path, endpoint = shared_data / name, f"ipc://{tmp_path_factory.mktemp('ipc')}/dumps"
    voltages = np.fromfile(path, np.int8).reshape(*shape, 2)
    total, (i, j) = oracle.sums(voltages).sum(axis=0) @ [1, 1j], np.tril_indices(shape[2])
    assert (total[0], total[1], total[i == j].sum(), total[i > j].sum()) == known
    flags = [f"--{key}={value}" for key, value in backend.items()]
    flags += ["--array", path.parent / "array.toml", "--no-cable-delays", "--integration-samples", length]
    with subprocess.Popen(command("correlate", path, *flags, "--publish", endpoint)) as process:
        try:
            dumps = list(receive(endpoint))
            assert process.wait(30) == 0
        finally:
            process.kill()
    assert [dump["first_sample"] for dump in dumps] == list(range(0, shape[0], length))
    for dump in dumps:
        part = voltages[dump["first_sample"] :][:length]
        assert dump["vis"].tobytes() == oracle.correlate(part)[0].tobytes()
        assert dump["counts"].item() == len(part)


def test_the_npz_holds_every_dump(capture, device):
    out = capture.with_suffix(".npz")
    result = xengine("correlate", capture, *SHAPE, "--device", device, "--out", out)
    assert result.returncode == 0, result.stderr
    assert "250 samples of 3 inputs x 2 channels" in result.stdout
    voltages = oracle.random_voltages(0, 250, 2, 3)
    with np.load(out) as saved:
        assert saved["first_sample"].tolist() == [0, 100, 200]
        assert np.broadcast_to(saved["counts"], (3, 2, 6))[:, 1, 5].tolist() == [100, 100, 50]
        assert not np.broadcast_to(saved["flags"], (3, 2, 6)).any()
        np.testing.assert_array_equal(
            saved["vis"], [oracle.correlate(voltages[n:][:100])[0] for n in (0, 100, 200)]
        )


def test_a_capture_cut_mid_sample_is_correlated_up_to_the_cut(capture):
    os.truncate(capture, 249 * 12 + 5)
    result = xengine("correlate", capture, *SHAPE, "--out", capture.with_suffix(".npz"))
    assert (result.returncode, "warning" in result.stderr) == (0, True)
    with np.load(capture.with_suffix(".npz")) as saved:
        assert saved["counts"].ravel().tolist() == [100, 100, 49]


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("absent.ci8", [], "absent.ci8"),
        ("empty.ci8", [], "empty"),
        ("capture.ci8", ["--device", "gpu"], "a GPU was asked for"),
        ("capture.ci8", ["--integration-samples", 0], "an integration must be"),
        ("capture.ci8", ["--start-time", "yesterday"], "ISO 8601"),
        ("capture.ci8", ["--phase-centre", 10, 20], "--start-time"),
        ("capture.ci8", ["--inputs", 10**9], "number of inputs"),
        ("huge.ci8", ["--inputs", 8192, "--channels", 4096], "GiB"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(capture, name, flags, cause):
    folder = capture.parent
    (folder / "empty.ci8").touch()
    (folder / "huge.ci8").touch()
    os.truncate(folder / "huge.ci8", 2 * 8192 * 4096)
    before = set(folder.iterdir())
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert_refused(
        xengine("correlate", folder / name, *SHAPE, *flags, "--out", folder / "out.npz", env=no_gpu), cause
    )
    assert set(folder.iterdir()) == before


def test_a_port_in_use_is_named_and_leaves_no_file(capture):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        endpoint = f"tcp://127.0.0.1:{taken.getsockname()[1]}"
        result = xengine(
            "correlate", capture, *SHAPE, "--publish", endpoint, "--out", capture.with_suffix(".npz")
        )
    assert_refused(result, "in use")
    assert list(capture.parent.iterdir()) == [capture]


def test_keys_with_nothing_to_publish_are_refused(capture):
    out = capture.with_suffix(".npz")
    assert_refused(xengine("correlate", capture, *SHAPE, "--out", out, "--publish-keys", "k"), "--publish")
    assert not out.exists()


def test_a_bare_port_is_an_input_endpoint(capture):
    out = capture.with_suffix(".npz")
    words = command("correlate", capture, *SHAPE, "--publish", "tcp://127.0.0.1:*")
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as publisher:
        port = next(line for line in publisher.stderr if "waiting for a subscriber" in line).split(":")[-1]
        result = xengine("flag", port.strip(), "--out", out)
        publisher.kill()
    assert result.returncode == 0, result.stderr
    assert out.exists()
