"""The element types, and how an array holds each."""

from typing import Any, NamedTuple

import numpy as np


class Element(NamedTuple):
    """``paired`` types have a last axis of real and imaginary part. ``result`` is the type of c."""

    storage: np.dtype[Any]
    paired: bool
    result: np.dtype[Any]


def _element(storage: str, result: str, paired: bool = False) -> Element:
    return Element(np.dtype(storage), paired, np.dtype(result))


ELEMENTS = {
    "ci4": _element("uint8", "complex64"),
    "ci8": _element("int8", "complex64", paired=True),
    "ci16": _element("int16", "complex64", paired=True),
    "cf16": _element("float16", "complex64", paired=True),
    "int8": _element("int8", "float32"),
    "float16": _element("float16", "float32"),
    "float32": _element("float32", "float32"),
    "float64": _element("float64", "float64"),
    "complex64": _element("complex64", "complex64"),
    "complex128": _element("complex128", "complex128"),
}

# By storage, and whether it is paired.
NAMES = {(element.storage, element.paired): name for name, element in ELEMENTS.items()}

# The different types that gemm takes together.
MIXED = ({"ci8", "cf16"}, {"ci8", "complex64"})
