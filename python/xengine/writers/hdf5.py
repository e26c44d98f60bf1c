"""Opening HDF5 files so that memory stays flat and a crash loses nothing."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xengine.writers.journal import JournalledFile

# HDF5's own limit lets its cache of indexes grow with the file, to hundreds of MB.
_INDEX_CACHE_BYTES = 2**19


class Hdf5Transactions:
    """A file open for writing as ``root``. Nothing changes on disk but through `commit`."""

    def __init__(self, path: Path, *, create: bool) -> None:
        import h5py

        self.file = JournalledFile(path, "x+" if create else "r+")
        self.root = h5py.File(self.file, "w" if create else "r+", rdcc_nbytes=0)
        _limit_cache(self.root)
        # HDF5 would crash if it had to close a Python file after Python had gone.
        self.close = weakref.finalize(self, _close, self.root, self.file)

    def commit(self) -> None:
        self.root.flush()
        self.file.commit()


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """The root group, read-only, with the changes of an interrupted commit made."""
    import h5py

    with JournalledFile(path, "r") as file, h5py.File(file if file.has_changes else path, "r") as root:
        _limit_cache(root)
        closer = weakref.finalize(file, root.close)
        yield root
        closer.detach()


def _close(root: Any, file: JournalledFile) -> None:
    with file:
        root.close()


def _limit_cache(root: Any) -> None:
    config = root.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = _INDEX_CACHE_BYTES
    root.id.set_mdc_config(config)
