"""PNG, JPEG and BMP: reading them upright at their full depth, and writing PNG."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import BmpImagePlugin, ExifTags, Image, JpegImagePlugin, PngImagePlugin

from volseg.core import regions
from volseg.core.grid import Grid
from volseg.core.regions import Region
from volseg.core.units import format_shape
from volseg.engine.job import Output
from volseg.engine.runner import BASE_BYTES
from volseg.errors import InputError
from volseg.io.formats.reader import Reader, StoredImage
from volseg.io.formats.upright import upright
from volseg.io.output.shards import SLAB_BYTES
from volseg.io.record import restore_grid

MAX_PIXELS = 2**31
_RECORD_KEY = "volseg"
_BANDS = {2: ("grey", "alpha"), 3: ("red", "green", "blue"), 4: ("red", "green", "blue", "alpha")}


def _open(path: Path) -> Any:
    """Not ``Image.open``, which refuses large pictures unless a global setting is changed."""
    with path.open("rb") as file:
        start = file.read(2)
    kinds = {b"\xff\xd8": JpegImagePlugin.JpegImageFile, b"BM": BmpImagePlugin.BmpImageFile}
    return kinds.get(start, PngImagePlugin.PngImageFile)(path)


class _Picture(Reader):
    cost = 6.0

    def __init__(self, path: Path, image: Any) -> None:
        self.paths = (path,)
        raw_mode = str(image.tile[0].args)
        self.deep = image.format == "PNG" and ";16" in raw_mode
        self.bands = 3 if image.mode == "CMYK" else len(image.getbands())
        if self.deep and raw_mode.startswith("LA"):
            self.bands = 2
        self.dtype = np.dtype("uint16" if self.deep else "bool" if image.mode == "1" else "uint8")
        self.chunks = self.shape = (image.height, image.width, self.bands)[: 2 + (self.bands > 1)]

    def read(self, region: Region) -> np.ndarray:
        if self.deep and self.bands > 1:  # Pillow would keep only the high bytes.
            return imagecodecs.png_decode(self.paths[0].read_bytes())[..., : self.bands][region]
        with _open(self.paths[0]) as image:
            return self._pixels(image)[region]

    def _pixels(self, image: Any) -> np.ndarray:
        values = np.asarray(image.convert("RGB") if image.mode == "CMYK" else image)
        # Pillow's true is the byte 255.
        return values.view(np.uint8) > 0 if self.dtype == bool else values


class _Animation(_Picture):
    """The frames of an animated PNG, each of which is drawn over the one before."""

    sequential = True

    def __init__(self, path: Path, image: Any) -> None:
        super().__init__(path, image)
        self.skipped = int(image.default_image)  # a still, for viewers that cannot animate
        self.chunks, self.shape = (1, *self.shape), (image.n_frames - self.skipped, *self.shape)

    def read(self, region: Region) -> np.ndarray:
        if self.deep and self.bands > 1:
            frames = imagecodecs.apng_decode(self.paths[0].read_bytes())
            return frames[-self.shape[0] :, ..., : self.bands][region]
        result = np.empty(regions.extent(region), self.dtype)
        with _open(self.paths[0]) as image:
            for index, frame in enumerate(result, region[0].start + self.skipped):
                image.seek(index)
                frame[...] = self._pixels(image)[region[1:]]
        return result


def read(path: Path, name: str, level: int = 0, dataset: str | None = None) -> StoredImage:
    with _open(path) as image:
        if image.width * image.height > MAX_PIXELS:
            raise InputError(
                f"{name} has {format_shape(image.size)} pixels, but a {image.format} must be "
                f"decoded whole, and the limit is {MAX_PIXELS:,}. Save it as a tiled TIFF."
            )
        animated = image.format == "PNG" and image.n_frames - image.default_image > 1
        reader = (_Animation if animated else _Picture)(path, image)
        stored = StoredImage(
            reader,
            "?" * animated + "yx" + "c" * (reader.bands > 1),
            image.format,
            channel_names=_BANDS.get(reader.bands, ()),
            lossy=image.format == "JPEG",
        )
        if image.mode == "P":
            colours = np.frombuffer(
                image.palette.tobytes() if not image.palette.rawmode else image.palette.palette,
                np.uint8,
            )
            order = image.palette.rawmode or image.palette.mode
            stored.palette = colours.reshape(-1, len(order))[:, [order.index(c) for c in "RGB"]]
            alphas = image.info.get("transparency", b"")  # one index, or an alpha for each
            stored.transparent = (
                (alphas,)
                if isinstance(alphas, int)
                else tuple(index for index, alpha in enumerate(alphas) if not alpha)
            )
        # The base class's method reads what precedes the pixels; PNG's own decodes them all.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        stored = upright(stored, orientation, stored.axes.index("y"))
        if _RECORD_KEY in image.info:
            restore_grid(stored, json.loads(image.info[_RECORD_KEY]))
    return stored


def layout(grid: Grid, output: Output) -> str:
    return "tzyxc"


def check(grid: Grid, output: Output, name: str, memory: int) -> None:
    colour = output.layers > 1 and output.dtype == np.uint8 and output.layers in _BANDS
    size = 3 * grid.shape[2] * grid.shape[3] * output.layers * output.dtype.itemsize
    if grid.shape[0] * grid.shape[1] > 1:
        shape = format_shape(grid.lengths(grid.dims_with(False)))
        problem = f"one 2-D picture, and this image is {shape}"
    elif output.dtype.name not in ("bool", "uint8", "uint16") or (output.layers > 1 and not colour):
        problem = f"8-bit colour or 16-bit grey, not {output.layers} × {output.dtype}"
    elif size > max(memory, SLAB_BYTES):  # Under a smaller budget, nothing can be written.
        needed = -(-(BASE_BYTES + size) // 10**7) * 10
        problem = f"what fits in memory, and this needs `memory='{needed}MB'`"
    else:
        return
    raise InputError(f"Cannot write {name}: a PNG holds {problem}. Use .tif or .zarr.")


def write(
    path: Path, grid: Grid, output: Output, bands: Iterable[np.ndarray], record: dict[str, Any]
) -> None:
    rows = np.concatenate([band[0, 0] for band in bands])
    text = PngImagePlugin.PngInfo()
    text.add_text(_RECORD_KEY, json.dumps(record, allow_nan=False))
    picture = Image.fromarray(rows[..., 0] if output.layers == 1 else rows)
    picture.save(path, "PNG", pnginfo=text, compress_level=3)
