"""Visibility files, written and read dump by dump."""

from xengine.writers.formats import open_writer, read_dumps
from xengine.writers.writer import Writer

__all__ = ["Writer", "open_writer", "read_dumps"]
