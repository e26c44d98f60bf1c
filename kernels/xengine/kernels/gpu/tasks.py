"""Cutting a channel's triangle of strips into the tasks that blocks of threads take."""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

# Tasks go down a band of this many rows before they go across, so that what they share is still in L2.
BAND_STRIPS = 24


class Task(NamedTuple):
    """In strips. With no columns it is the triangle of its rows, and ``first_column`` is ``first_row``."""

    first_row: int
    rows: int
    first_column: int
    columns: int


def square_tasks(strips: int, side: int) -> list[Task]:
    """Squares on a grid; only those of the last row may be short."""
    return _in_bands(
        Task(row, min(side, strips - row), column, side if column < row else 0)
        for row in range(0, strips, side)
        for column in range(0, row + 1, side)
    )


def hopper_tasks(strips: int) -> list[Task]:
    """Triangles of up to 4 rows, and beside them rectangles of 4 x 3, or 2 x 4 where threes do not fit."""
    spare = strips % 4
    tasks = [Task(0, spare, 0, 0)] if spare else []
    for row in range(spare, strips, 4):
        tasks.append(Task(row, 4, row, 0))
        widths = _widths(row)
        for column, width in zip(accumulate(widths, initial=0), widths, strict=False):
            height = 2 if width == 4 else 4
            tasks += [Task(row + down, height, column, width) for down in range(0, 4, height)]
    return _in_bands(tasks, first_row=spare)


def _widths(columns: int) -> list[int]:
    threes, spare = divmod(columns, 3)
    return [3] * (threes - spare) + [4] * spare if spare <= threes else [3] * threes + [spare]


def _in_bands(tasks: Iterable[Task], first_row: int = 0) -> list[Task]:
    return sorted(tasks, key=lambda task: ((task.first_row - first_row) // BAND_STRIPS, task.first_column))
