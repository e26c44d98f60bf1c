"""Version 1 of the message format: a JSON header, then one raw frame for each array.

ZeroMQ puts a topic before these frames. docs/wire-format.md is the specification.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.model.metadata import describe, restore
from xengine.model.visibilities import ARRAY_TYPES, Visibilities

VERSION = 1
MAX_HEADER_BYTES = 2**24


@dataclass(frozen=True)
class Message:
    """A dump, or with ``dump`` None the end of a run, where ``sequence`` is the number of dumps in it."""

    dump: Visibilities | None
    run: str = ""
    sequence: int = 0


def encode(message: Message) -> list[NDArray[np.uint8]]:
    """The frames of a message as bytes. They share memory with the dump's arrays."""
    dump = message.dump
    arrays = {} if dump is None else dump.arrays()
    header = {
        "version": VERSION,
        "kind": "end" if dump is None else "dump",
        "run": message.run,
        "sequence": message.sequence,
        **({} if dump is None else describe(dump)),
        "arrays": [{"name": name, "dtype": a.dtype.str, "shape": a.shape} for name, a in arrays.items()],
    }
    frames = [np.ascontiguousarray(values).reshape(-1).view(np.uint8) for values in arrays.values()]
    return [np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8), *frames]


def decode(frames: Sequence[Any]) -> Message:
    """Read frames, which are any objects with a buffer. Whatever is malformed raises ValueError."""
    if not frames or memoryview(frames[0]).nbytes > MAX_HEADER_BYTES:
        raise ValueError("the message has no header, or one that is too long")
    try:
        header = json.loads(bytes(frames[0]).decode())
        if header["version"] != VERSION:
            raise ValueError(f"it is version {header['version']!r:.20}, and this reads version {VERSION}")
        kind, run, sequence = header["kind"], header["run"], header["sequence"]
        if kind not in ("dump", "end") or type(run) is not str or type(sequence) is not int or sequence < 0:
            raise ValueError("its kind, run or sequence is not valid")
        if kind == "end":
            return Message(None, run, sequence)
        if len(header["arrays"]) != len(frames) - 1:
            raise ValueError(f"it lists {len(header['arrays'])} arrays and carries {len(frames) - 1}")
        arrays = {
            entry["name"]: _array(entry, frame)
            for entry, frame in zip(header["arrays"], frames[1:], strict=True)
            if entry["name"] in ARRAY_TYPES
        }
        return Message(restore(header, arrays), run, sequence)
    except KeyError as error:
        raise ValueError(f"not a visibility message: its header lacks {error}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"not a visibility message: {error}") from None


def _array(entry: dict[str, Any], frame: Any) -> NDArray[Any]:
    name, shape, dtype = entry["name"], entry["shape"], ARRAY_TYPES[entry["name"]]
    if entry["dtype"] != dtype.str:
        raise ValueError(f"{name} must be {dtype.str}")
    values = np.frombuffer(frame, dtype)
    if len(shape) != 2 or not all(type(n) is int and n > 0 for n in shape) or math.prod(shape) != values.size:
        raise ValueError(f"the frame of {name} does not have the shape that the header gives")
    return np.require(values.reshape(shape), requirements=["ALIGNED"])
