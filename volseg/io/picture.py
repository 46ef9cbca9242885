"""PNG, JPEG and BMP: reading them upright at their full depth, and writing PNG."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import BmpImagePlugin, ExifTags, Image, JpegImagePlugin, PngImagePlugin

from volseg.blocks.job import Output
from volseg.blocks.regions import Region
from volseg.blocks.runner import BASE_BYTES
from volseg.errors import InputError
from volseg.grid import Grid
from volseg.io.reader import Reader, Stored
from volseg.io.record import restore_grid
from volseg.io.shards import SLAB_BYTES
from volseg.units import format_shape

MAX_PIXELS = 2**31
_RECORD_KEY = "volseg"
_BANDS = {2: ("grey", "alpha"), 3: ("red", "green", "blue"), 4: ("red", "green", "blue", "alpha")}
# By EXIF orientation: whether to swap the axes, then whether to flip y and x.
_UPRIGHT = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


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
        # The base class's method reads what precedes the pixels; PNG's own decodes them all.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        self.turn = _UPRIGHT.get(orientation, (False, 1, 1))
        raw_mode = str(image.tile[0].args)
        self.deep = image.format == "PNG" and ";16" in raw_mode
        self.bands = 3 if image.mode == "CMYK" else len(image.getbands())
        if self.deep and raw_mode.startswith("LA"):
            self.bands = 2
        self.dtype = np.dtype("uint16" if self.deep else "bool" if image.mode == "1" else "uint8")
        size = image.size if self.turn[0] else image.size[::-1]
        self.chunks = self.shape = (*size, self.bands) if self.bands > 1 else size

    def read(self, region: Region) -> np.ndarray:
        if self.deep and self.bands > 1:  # Pillow would keep only the high bytes.
            import imagecodecs

            values = imagecodecs.png_decode(self.paths[0].read_bytes())[..., : self.bands]
        else:
            with _open(self.paths[0]) as image:
                values = np.asarray(image.convert("RGB") if image.mode == "CMYK" else image)
        if self.dtype == bool:
            values = values.view(np.uint8) > 0  # Pillow's true is the byte 255.
        swap, down, across = self.turn
        return (values.swapaxes(0, 1) if swap else values)[::down, ::across][region]


def read(path: Path, name: str, level: int = 0, dataset: str | None = None) -> Stored:
    with _open(path) as image:
        if image.width * image.height > MAX_PIXELS:
            raise InputError(
                f"{name} has {format_shape(image.size)} pixels, but a {image.format} must be "
                f"decoded whole, and the limit is {MAX_PIXELS:,}. Save it as a tiled TIFF."
            )
        reader = _Picture(path, image)
        stored = Stored(
            reader,
            "yxc"[: len(reader.shape)],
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
        problem = f"what fits in memory, and this needs --memory {needed}MB"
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
