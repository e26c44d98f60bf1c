"""The ranks of a job as threads of one process, so that a test decides what each has, and when."""

import itertools
import queue
import threading
from collections import defaultdict

import numpy as np

from xengine.cluster.job import Job


class _Post:
    """What one rank has sent another under a tag, in order."""

    def __init__(self):
        self._lock, self._queues = threading.Lock(), defaultdict(queue.SimpleQueue)
        self.notices = defaultdict(dict)

    def box(self, *key):
        with self._lock:
            return self._queues[key]


class _World:
    """The calls of mpi4py that the cluster makes. A request is a generator that yields until it is done."""

    def __init__(self, post, rank, size):
        self._post, self._rank, self._size = post, rank, size

    def Isend(self, buffer, to, tag):
        assert buffer.flags.c_contiguous
        self._post.box(self._rank, to, tag).put(buffer.copy())
        return ()

    Issend = Isend

    def Irecv(self, buffer, source, tag):
        assert buffer.flags.c_contiguous
        box = self._post.box(source, self._rank, tag)
        while box.empty():
            yield
        message = box.get()
        assert message.nbytes == buffer.nbytes
        buffer[...] = message.reshape(buffer.shape)

    def Iallgather(self, own, table):
        return self.Iallgatherv(own, [table, [own.size] * self._size])

    def Iallgatherv(self, own, gathered):
        table, numbers = gathered
        for rank in range(self._size):
            self.Isend(own, rank, "all")
        parts = np.split(table.reshape(-1), np.cumsum(numbers)[:-1])
        return itertools.chain(*(self.Irecv(part, rank, "all") for rank, part in enumerate(parts)))


class ThreadJob(Job):
    def __init__(self, post, rank, size):
        self.rank, self.size, self.world = rank, size, _World(post, rank, size)
        self.ranks_on_host, self._post, self._shares = size, post, 0

    def announce(self, topic, value=None):
        self._post.notices[topic].setdefault(self.rank, value)

    def heard(self, topic):
        return dict(sorted(self._post.notices[topic].copy().items()))

    def until_done(self, requests, *, is_moving=False):
        return itertools.chain(*requests)


def thread_jobs(size):
    post = _Post()
    return [ThreadJob(post, rank, size) for rank in range(size)]
