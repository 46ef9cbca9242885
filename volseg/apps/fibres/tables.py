"""Finding, reading and checking FSL's and MRtrix's gradient tables."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from volseg.apps.fibres.gradients import Gradients
from volseg.apps.fibres.settings import B0_THRESHOLD
from volseg.apps.fibres.sphere import monomials
from volseg.core.grid import Grid
from volseg.errors import InputError, warn
from volseg.io.paths import is_url, local_path, split_suffix

MIN_DIRECTIONS = 12  # six for a tensor, and as many again to measure the noise
MAX_B = 1e6
MAX_TABLE_BYTES = 2**24
UNIT_TOLERANCE = 0.05  # vectors are often rounded to two decimals


@dataclass(frozen=True)
class Tables:
    """Where a scan's gradients come from. Each is a path, an array or None."""

    bval: Any = None
    bvec: Any = None
    grad: Any = None
    b0_threshold: float = B0_THRESHOLD

    @property
    def paths(self) -> list[Path]:
        return [local_path(t) for t in (self.bval, self.bvec, self.grad) if _is_path(t)]

    def found_beside(self, image: Any) -> Tables:
        """These tables, with those that were not given looked up by the image's name."""
        if self.grad is not None:
            if self.bval is not None or self.bvec is not None:
                raise InputError("Give either `bval=` and `bvec=`, or `grad=`, not both.")
            return self
        bval = _beside(image, "bval", "bvals") if self.bval is None else self.bval
        bvec = _beside(image, "bvec", "bvecs") if self.bvec is None else self.bvec
        if bval is not None and bvec is not None:
            return Tables(bval, bvec, None, self.b0_threshold)
        if self.bval is None and self.bvec is None and (grad := _beside(image, "b", "grad")):
            return Tables(None, None, grad, self.b0_threshold)
        missing = [kind for kind, found in (("bval", bval), ("bvec", bvec)) if found is None]
        raise InputError(
            f"Found no {' or '.join(missing)} file for {_name(image, 'the image')}. Give FSL's "
            "tables with `bval=` and `bvec=`, or MRtrix's with `grad=`."
        )

    def read(self, volumes: int, grid: Grid, image: str) -> Gradients:
        if self.grad is None:
            b_name, name = _name(self.bval, "bval"), _name(self.bvec, "bvec")
            b = _rows(self.bval, b_name, 1, "b-values", volumes, image)[:, 0]
            vectors = _rows(self.bvec, name, 3, "vectors", volumes, image) @ _fsl_axes(grid).T
        else:
            b_name = name = _name(self.grad, "grad")
            table = _rows(self.grad, name, 4, "gradients", volumes, image)
            b, vectors = table[:, 3], table[:, :3]
            if np.nanmax(np.abs(table[:, 0])) > 10 * np.nanmax(np.abs(table[:, 1:])):
                warn(f"{name} has b first, so its vectors were taken in FSL's image axes.")
                b, vectors = table[:, 0], table[:, 1:] @ _fsl_axes(grid).T
        _check_b(b, b_name, self.b0_threshold)
        gradients = _normalised(b, vectors, name, self.b0_threshold)
        _check_coverage(gradients, b_name, name, self.b0_threshold)
        return gradients


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _name(value: Any, otherwise: str) -> str:
    return os.fspath(value) if _is_path(value) else otherwise


def _beside(image: Any, *kinds: str) -> Path | None:
    """scan.bval beside scan.nii.gz, or a plain bvals as FSL and HCP have it."""
    if not _is_path(image) or is_url(image):
        return None
    path = Path(image).expanduser()
    stem = split_suffix(path.name)[0]
    names = [f"{stem}{joint}{kind}" for joint in "._" for kind in kinds]
    names += [kind for kind in kinds if len(kind) > 1]
    files = (path.parent / (name + ending) for name in names for ending in ("", ".txt"))
    return next((file for file in files if file.is_file()), None)


def _fsl_axes(grid: Grid) -> np.ndarray:
    """From FSL's vectors to scanner space. FSL mirrors x in a right-handed image."""
    if grid.world is None:
        return np.eye(3)
    axes = grid.affine[:3, :3]
    left, _, right = np.linalg.svd(axes / np.linalg.norm(axes, axis=0))
    return left @ right * [-np.sign(np.linalg.det(axes)), 1, 1]


def _rows(table: Any, name: str, width: int, what: str, volumes: int, image: str) -> np.ndarray:
    """A table as one row a volume, whichever way round it was saved."""
    values = _numbers(table, name) if _is_path(table) else np.atleast_2d(np.array(table, float))
    if values.ndim != 2 or width not in values.shape:
        hint = {1: "`bval=`", 3: "`bvec=`", 4: "`grad=`"}.get(min(values.shape))
        raise InputError(
            f"{name} holds {' × '.join(map(str, values.shape))} numbers, but {what} take {width} a "
            f"volume. {f'Is it meant for {hint}?' if hint else 'Check the file.'}"
        )
    values = values.T if len(values) == width else values
    if len(values) != volumes:
        raise InputError(
            f"{name} has {len(values)} {what}, but {image} has {volumes} volume(s). "
            "Use the table that was exported with this scan."
        )
    return values


def _numbers(table: Any, name: str) -> np.ndarray:
    path = local_path(table)
    if not path.is_file():
        raise InputError(f"The gradient table {name} does not exist. Check the path.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{name} is too large to be a gradient table. Check the path.")
    rows: list[list[float]] = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        line = line.partition("#")[0].replace("−", "-")
        # A comma is a decimal mark where it stands between digits and something else separates.
        if "." not in line and re.search(r"\d[\s;]+[-+]?\d", line):
            line = re.sub(r"(?<=\d),(?=\d)", ".", line)
        cells = re.findall(r"[^\s,;\"']+", line)
        try:
            values = [float(cell) for cell in cells]
        except ValueError:
            if not rows and not any(re.fullmatch(r"[-+\d.]+", cell) for cell in cells):
                continue  # a heading
            raise InputError(
                f"Line {number} of {name} is not a row of numbers: {line.strip()[:40]!a}. "
                "Save the table as plain UTF-8 text with numbers only."
            ) from None
        if rows and values and len(values) != len(rows[-1]):
            if len(rows) > 1 or len(rows[0]) > 1:
                raise InputError(
                    f"Line {number} of {name} has {len(values)} numbers, but the line before has "
                    f"{len(rows[-1])}. Export the table again."
                )
            rows.clear()  # Some programs put the count on the first line.
        rows += [values] if values else []
    if not rows:
        raise InputError(f"{name} holds no numbers. Save the table as plain UTF-8 text.")
    return np.array(rows)


def _check_b(b: np.ndarray, name: str, threshold: float) -> None:
    if len(bad := np.flatnonzero(~(np.isfinite(b) & (b >= 0)))):
        raise InputError(
            f"{name} gives volume {bad[0]} (from 0) a b-value of {b[bad[0]]:g}. Correct the table."
        )
    if not threshold < b.max() < MAX_B:
        raise InputError(
            f"The largest b-value in {name} is {b.max():g}. Give b in s/mm², such as 1000; up to "
            f"{threshold:g} counts as b = 0 (`b0_threshold=`)."
        )


def _normalised(b: np.ndarray, vectors: np.ndarray, name: str, threshold: float) -> Gradients:
    weighted, lengths = b > threshold, np.linalg.norm(vectors, axis=1)
    if len(bad := np.flatnonzero(weighted & ~(np.isfinite(lengths) & (lengths > 0)))):
        raise InputError(
            f"{name} gives volume {bad[0]} (from 0) no direction, though its b is {b[bad[0]]:g}. "
            "If it is a trace or ADC image, remove it from the scan and the tables."
        )
    shortest, longest = lengths[weighted].min(), lengths[weighted].max()
    if shortest < 1 - UNIT_TOLERANCE and abs(longest - 1) < UNIT_TOLERANCE:
        warn(f"Some vectors in {name} are shorter than 1, so b was scaled by their squared length.")
        b = b * lengths**2
        weighted &= b > threshold
    elif abs(longest - 1) >= UNIT_TOLERANCE:
        warn(f"The vectors in {name} are not of length 1. They were normalised, and b was kept.")
    directions = np.zeros_like(vectors)
    directions[weighted] = vectors[weighted] / lengths[weighted, None]
    return Gradients(np.where(weighted, b, 0.0), directions)


def _check_coverage(gradients: Gradients, b_name: str, name: str, threshold: float) -> None:
    if gradients.weighted.all():
        raise InputError(
            f"{b_name} has no b = 0 volume: its lowest b is {gradients.b.min():g}, and up to "
            f"{threshold:g} counts as 0. Add one to the scan, or raise `b0_threshold=`."
        )
    if (count := gradients.distinct(gradients.weighted)) < MIN_DIRECTIONS:
        raise InputError(
            f"{name} has {count} distinct direction(s), and fibres need at least {MIN_DIRECTIONS}. "
            "Use a scan with more, or fit tensors with another program."
        )
    if np.linalg.cond(monomials(gradients.directions[gradients.weighted], 2)) > 1e3:
        raise InputError(
            f"The directions in {name} lie in a plane or on a cone, so they cannot orient a "
            "fibre. Check the table."
        )
