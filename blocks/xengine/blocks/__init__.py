"""The GNU Radio blocks."""

import importlib
import re
from typing import Any

from xengine.blocks.runner import run_flowgraph

__all__ = ["run_flowgraph"]


def __getattr__(name: str) -> Any:
    if not name[0].isupper():
        raise AttributeError(name)
    module = re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
