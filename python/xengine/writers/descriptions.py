"""All of a dump but its arrays, as a line of JSON that holds only the keys that changed."""

import json
from collections.abc import Iterator
from typing import IO, Any

from xengine.model import Visibilities
from xengine.model.metadata import describe
from xengine.net.wire import MAX_HEADER_BYTES


class Describer:
    def __init__(self) -> None:
        self._previous: dict[str, Any] = {}

    def line(self, dump: Visibilities) -> bytes:
        description = describe(dump) | {"shapes": {name: a.shape for name, a in dump.arrays().items()}}
        changes = {key: value for key, value in description.items() if self._previous.get(key, ...) != value}
        self._previous = description
        return json.dumps(changes).encode() + b"\n"


def read_descriptions(lines: IO[bytes], n_dumps: int) -> Iterator[dict[str, Any]]:
    description: dict[str, Any] = {}
    for _ in range(n_dumps):
        line = lines.readline(MAX_HEADER_BYTES)
        if not line:
            raise ValueError("it holds more dumps than it describes")
        description = description | json.loads(line)
        yield description
    if lines.read(1):
        raise ValueError("it describes more dumps than it holds")
