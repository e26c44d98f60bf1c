"""A sink that pictures the sky."""

import logging
import os
from collections.abc import Callable

from xengine.blocks.dump_blocks import DumpSink
from xengine.model import Visibilities
from xengine.process.image import Exposure, Image
from xengine.process.image_picture import PictureFile

logger = logging.getLogger(__name__)


class Imager(DumpSink):
    """Makes a quick-look image of the dumps, which must carry antenna positions and frequencies.

    path: the PNG to write, replacing any that exists; None writes nothing.
    dumps_per_image: make a new image after this many dumps; None makes one of them all, at the end.
    size: pixels on a side; None chooses from 128 to 512.
    field_deg: the image's width. None is the whole sky or, about a phase centre, what the pixels resolve.
    device: "auto", "cpu" or "gpu".
    on_image: a function that is given each `xengine.process.image.Image`, in the block's thread.

    ``image`` is the latest one, or None.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        dumps_per_image: int | None = None,
        size: int | None = None,
        field_deg: float | None = None,
        device: str = "auto",
        on_image: Callable[[Image], object] | None = None,
    ) -> None:
        if dumps_per_image is not None and dumps_per_image < 1:
            raise ValueError(f"an image needs at least one dump, not {dumps_per_image}")
        self._exposure = Exposure(size=size, field_deg=field_deg, device=device)
        self._file = PictureFile(path) if path else None
        super().__init__("imager")
        self._dumps_per_image = dumps_per_image
        self._on_image = on_image
        self.image: Image | None = None

    def take(self, dump: Visibilities) -> bool:
        self._exposure.add(dump)
        if self._exposure.dumps == self._dumps_per_image:
            self._finish_image()
        return True

    def close(self) -> None:
        if self.failure is None and self._exposure.dumps:
            self._finish_image()

    def _finish_image(self) -> None:
        if self._exposure.has_data():
            self.image = self._exposure.image()
            if self._file:
                self._file.save_image(self.image)
            if self._on_image:
                self._on_image(self.image)
        else:
            logger.warning("skipping an image whose cross-correlations are all flagged or empty")
        self._exposure.clear()
