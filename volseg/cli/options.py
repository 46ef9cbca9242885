"""The groups of options that commands share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from cyclopts import Group, Parameter

from volseg.apps.segment.choices import Bias, Covariance, Family, MethodName, Preset
from volseg.cli.messages import with_options
from volseg.errors import InputError
from volseg.io.output.storage import OmeVersion, Precision, Storage

if TYPE_CHECKING:
    from volseg.engine.runner import Runner
    from volseg.io.selection import Selection

_MANY = Group("Many images", sort_key=5)
Images = Annotated[list[str], Parameter(name="IMAGE")]
OutputPath = Annotated[str, Parameter(name=["--output", "-o"])]


def numbers(text: str | None, option: str) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.replace(",", " ").split() or [""]))
    except ValueError:
        raise InputError(f"{option} takes numbers such as 0.5 or 0.7,0.3, not {text!r}.") from None


def with_bias_kind(arguments: Sequence[str]) -> list[str]:
    """--bias may stand alone, and the word after it may then be an image."""
    words, kinds = list(arguments), get_args(Bias)
    if words[:1] in (["segment"], ["fit"]) and "--bias" in words:
        at = words.index("--bias") + 1
        after = "".join(words[at : at + 1])
        if after not in kinds and (not after.isalpha() or Path(after).exists()):
            words.insert(at, "auto")
    return words


def output_names(probabilities: bool, confidence: bool) -> tuple[str, ...]:
    return ("label", *["probability"] * probabilities, *["confidence"] * confidence)


@Parameter(name="*", group=Group("Reading", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class Reading:
    axes: str | None = None
    "A letter of t, c, z, y and x for each stored axis, such as zcyx."
    spacing: str | None = None
    "The voxel size along z, y and x, such as 2,0.5,0.5um."
    channels: str | None = None
    "Which channels to read, by index from 0 or by name, such as 0,2."
    time: str | None = None
    "One time point from 0, or START:STOP."
    region: str | None = None
    "Ranges of indices, such as z=100:200,y=0:512."
    level: int = 0
    "The level of a pyramid; 0 is the finest."
    dataset: str | None = None
    "Which image of a Zarr group, an HDF5 file or a TIFF with several series."

    def selection(self, scratch: Path | None = None) -> Selection:
        from volseg.io.selection import Selection

        return Selection(**vars(self), scratch=scratch)


@Parameter(name="*", group=Group("Fitting", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Modelling:
    means: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    "In place of --classes, each class's brightness: 27,121,200, or for two channels '9,20;80,45'."
    thresholds: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    "In place of --classes, the values at which the classes meet, such as 75,160."
    adapt: bool = False
    "With --model, move its classes to this image's intensity scale."
    mask: str | None = None
    "An image that is above 0 where to segment, one outline for every slice, or the word cylinder."
    slices: bool = False
    "Treat the slices as independent 2-D images that share one model."
    bias: Bias | None = None
    "The kind of shading to undo. By default, any that the image shows; none turns that off."
    label_padding: bool = False
    "Give flat padding and an information bar a class, and not the label 0."
    preset: Preset | None = None
    "Fixed settings that favour whole regions. By default a textured colour picture gets them."
    priors: Annotated[list[str] | None, Parameter(consume_multiple=1)] = None
    "One probability map a class, on the image's grid. The labels follow their order."
    method: MethodName | None = None
    "auto, the default, tunes itself. The others are the papers'."
    filter: str | None = None
    "For msl, bf-gmm or gmmf: such as gaussian:1.5, gaussian:2mm or membrane:20."
    temperature: float | None = None
    "Of bf-gmm. The paper's is 1, and the default 0.05."
    steps: int | None = None
    "How often bf-gmm filters."
    family: Family | None = None
    "The classes' distribution. The last two go with the papers' methods."
    covariance: Covariance | None = None
    "Whether the classes share one noise covariance."
    noise: str | None = None
    "The noise's standard deviation in the image's units, or one for each channel."
    blur: str | None = None
    "Width of the instrument's blur: a standard deviation in voxels, such as 0.6 or 1.5,0.6,0.6."
    correlation: str | None = None
    "Correlation of the noise between neighbours, from 0 to 0.95."
    coupling: float | None = None
    "The weight of a voxel's neighbours."
    sweeps: int | None = None
    "How often the posterior is filtered."
    every_voxel: bool = False
    "Go on from the sample's fit with statistics of every voxel."

    def keywords(self, classes: str | None) -> dict[str, Any]:
        """These options and --classes, as the keywords of `volseg.fit`."""
        keywords = vars(self) | {"classes": classes and classes.strip().lower()}
        if classes and classes.strip().isdecimal():
            keywords["classes"] = int(classes)
        for name in ("noise", "blur", "correlation", "thresholds"):
            keywords[name] = numbers(keywords[name], f"--{name}")
        if self.means is not None:
            rows = [numbers(row, "--means") for row in self.means.strip(" ;").split(";")]
            keywords["means"] = rows if len(rows) > 1 else rows[0]
        return keywords


@Parameter(name="*", group=Group("Zarr output", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class Storing(Storage):
    ome_version: OmeVersion = Storage.ome_version
    "0.4 is for older readers, such as ilastik."
    pyramid: Annotated[bool | None, Parameter(negative="--no-pyramid")] = None
    "Whether to add coarser levels. By default a large image gets them."
    precision: Precision = Storage.precision
    "How probabilities and confidence are stored."


@Parameter(name="*", group=Group("Running", sort_key=4))
@dataclass(frozen=True, kw_only=True)
class Running:
    workers: int | None = None
    "How many cores to use. By default, all."
    memory: str | None = None
    "Such as 2GB: for the whole run on this machine, or for each worker of a cluster."
    scheduler: str | None = None
    "The address or scheduler file of a Dask cluster to run on."
    scratch: Path | None = None
    "Where to unpack a file that has no random access. By default, beside the output."
    block: int | None = None
    "The edge of the pieces to compute. It never changes the result."
    map_overlap: bool = False
    "Compute through Dask's map_overlap, in place of streaming. The result is the same."
    seed: int = 0
    "Chooses the sample that is fitted."
    overwrite: bool = False
    "Replace an output that volseg wrote."
    dry_run: bool = False
    "Print the plan and write nothing."
    quiet: bool = False
    "Print only warnings and errors."

    def runner(self) -> AbstractContextManager[Runner]:
        from volseg.engine.opening import open_runner

        return open_runner(
            self.workers, self.memory, not self.quiet, self.scheduler, self.map_overlap
        )

    def say(self, text: object) -> None:
        if not self.quiet:
            print(with_options(text), flush=True)


@Parameter(name="*", group=_MANY)
@dataclass(frozen=True, kw_only=True)
class Cohort:
    each: bool = False
    """Run the images as separate jobs, into one folder. In the paths of masks and the like,
    {folder} and {stem} stand for each image's."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reads:
    """The options of every command that works on images."""

    reading: Reading = Reading()
    running: Running = Running()
    cohort: Cohort = Cohort()


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Writes(Reads):
    """The options of every command that also writes images."""

    storing: Storing = Storing()
    suffix: Annotated[str | None, Parameter(group=_MANY)] = None
    """The format of the images in an output that is a folder, such as .zarr. By default .nii.gz
    for brain and fibres, .tif for stereo, and otherwise each input's own."""


MODELLING, READS, WRITES = Modelling(), Reads(), Writes()
