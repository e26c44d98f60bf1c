"""Files of samples and nothing else, whose shape and order are declared."""

from pathlib import Path

from xengine.captures.capture import Capture, Declared, Run, file_size, whole_units
from xengine.captures.file_store import FileStore
from xengine.model import Array, Layout
from xengine.model.layout import DEFAULT_ORDER, SAMPLE_TYPES

# Our own names, and those of GNU Radio, UHD and SoapySDR.
_TYPES_BY_SUFFIX = (
    {name: name for name in SAMPLE_TYPES}
    | dict.fromkeys(("cfile", "fc32"), "cf32")
    | dict.fromkeys(("sc16", "cs16"), "ci16")
)


def describe(paths: list[Path], declared: Declared) -> list[Capture]:
    """Raw files have no times, so several are side by side, with equal shares of the inputs."""
    return [_describe_file(path, declared, len(paths)) for path in paths]


def _describe_file(path: Path, declared: Declared, files: int) -> Capture:
    size = file_size(path)
    if declared.inputs is None or declared.channels is None:
        raise ValueError(
            f"{path} is raw and does not give its own shape: give --array, or --inputs and --channels"
        )
    inputs, extra = divmod(declared.inputs, files)
    if extra:
        raise ValueError(f"{files} files cannot hold equal shares of {declared.inputs} inputs")
    array = Array.from_shape(inputs, declared.channels, polarizations=declared.pols_in(inputs))
    by_suffix = _TYPES_BY_SUFFIX.get(path.suffix[1:].lower(), "ci8")
    order, sample_type = declared.order or DEFAULT_ORDER, declared.sample_type or by_suffix
    layout = Layout(order, sample_type, 1 if declared.samples_per_item is None else declared.samples_per_item)
    if layout.axes[0] == "time":
        layout = Layout(order, sample_type)
    elif declared.samples_per_item is None:
        raise ValueError(
            f"with the order {order!r}, give --samples-per-item: the length of the time axis in each block"
        )
    blocks = whole_units(
        path, size, layout.item_bytes(array), "block" if layout.samples_per_item > 1 else "sample"
    )
    store = FileStore.packed(path, 0, array, layout)
    return Capture(path, array, layout, [Run(store, 0, blocks * layout.samples_per_item)])
