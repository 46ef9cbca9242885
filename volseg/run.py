"""The one flow of every application: check, cache, fit and write.

An application is a `Recipe`. Fitting one gives its model, and the model makes the job that the
engine runs. `fitting` stops after the fit, and `Saving` goes on to write.
"""

import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from volseg.core.grid import Grid
from volseg.engine.job import Job, JobOutline, Output, check_names
from volseg.engine.ledger import Ledger
from volseg.engine.plan import BlockShape, Plan, make_plan
from volseg.engine.pyramid import FINEST, pyramid_steps
from volseg.engine.runner import Runner
from volseg.engine.source import Source
from volseg.engine.steps import Step, run_steps
from volseg.io.inputs import Inputs
from volseg.io.output.destination import File, Store, differences, existing_folder
from volseg.io.output.folder import Folder, FolderWriter
from volseg.io.output.shards import counts_by_frame
from volseg.io.output.storage import Storage
from volseg.io.output.workspace import Record
from volseg.io.output.writer import Writer
from volseg.io.paths import Location, local_path, split_suffix
from volseg.io.scratch import ResumableScratch, Scratch

FOLDER_SUFFIX = ".nii.gz"  # of the images in a folder of results, unless another is asked for


@dataclass(frozen=True)
class Recipe[Model](ABC):
    """What the user asked of an application: opened inputs and settings, checked when it is made.

    A subclass is a frozen dataclass that adds its settings. `Model` is the type of what it fits.
    """

    inputs: Inputs
    names: tuple[str, ...] | None = dataclasses.field(default=None, kw_only=True)  # of `outputs`
    # With nothing to fit, files can be unpacked inside the unfinished output, and so be resumed.
    resumes_caching: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.names is not None:
            check_names(self.names, [output.name for output in self.offered])

    @property
    @abstractmethod
    def offered(self) -> tuple[Output, ...]:
        """Every image that the job can give."""

    @abstractmethod
    def request(self) -> Record:
        """The settings, as JSON. A run resumes only one that had the same."""

    @abstractmethod
    def fit(self, runner: Runner) -> Model:
        """Estimate what all blocks must share. By now the inputs are cached and the mask found."""

    @abstractmethod
    def outline(self) -> JobOutline:
        """The job as far as it is known before the fit. This must read no voxel."""

    @abstractmethod
    def job(self, model: Model) -> Job:
        """Usually ``self.outline().job(function)``."""

    def steps(self, model: Model, runner: Runner) -> Sequence[Step]:
        """Any passes over the whole image that the model still needs. The last step gives it anew.

        Unlike the work of `fit`, a run that is stopped in these steps goes on where it was.
        """
        return ()

    def record(self, model: Model) -> Record:
        """The model as JSON, which is stored with the output."""
        return {}

    def restore(self, record: Record, runner: Runner) -> Model:
        """The model of an unfinished run. By default it is fitted again, and must be the same."""
        return self.fit(runner)

    @property
    def outputs(self) -> tuple[Output, ...]:
        """Those that were asked for: by default, all."""
        return tuple(out for out in self.offered if self.names is None or out.name in self.names)

    @property
    def grid(self) -> Grid:
        """Of the outputs."""
        return self.inputs.grid.without_channels()

    @property
    def block(self) -> BlockShape:
        """The shape of the blocks unless the user gives one. None leaves it to the engine."""
        return None

    @property
    def documents(self) -> tuple[str, ...]:
        """Names of files, such as report.html, that a folder of results holds besides images."""
        return ()

    def compose(
        self, model: Model, record: Record, results: Mapping[str, Source], runner: Runner
    ) -> Mapping[str, str]:
        """The text of each of the `documents`, from the finished outputs."""
        return {}

    def on(self, inputs: Inputs) -> Self:
        """The same recipe on other copies of its inputs."""
        return dataclasses.replace(self, inputs=inputs)


@dataclass(frozen=True)
class Fitted[Model]:
    """A recipe with its model."""

    recipe: Recipe[Model]
    model: Model

    def job(self) -> Job:
        return self.recipe.job(self.model)

    def record(self) -> Record:
        return self.recipe.record(self.model)

    def on(self, inputs: Inputs) -> Fitted[Model]:
        return Fitted(self.recipe.on(inputs), self.model)

    def after_steps(self, runner: Runner, ledger: Ledger | None = None) -> Fitted[Model]:
        steps = self.recipe.steps(self.model, runner)
        results = run_steps(steps, runner, ledger)
        return Fitted(self.recipe, results[steps[-1].name]) if steps else self


def check_memory(recipe: Recipe[Any], runner: Runner) -> None:
    """Refuse a fit that the budget cannot hold, before any work."""
    inputs = recipe.inputs
    needed = recipe.on(inputs.as_if_cached(runner)).outline().preparing * runner.local
    runner.slots_for(max(needed, inputs.caching_memory(runner)), "fit a model")


@contextlib.contextmanager
def fitting[Model](
    recipe: Recipe[Model], runner: Runner, scratch: Location | None
) -> Iterator[Fitted[Model]]:
    """Check, cache and fit. The result reads the cached copies, which last until the block ends."""
    check_memory(recipe, runner)
    with Scratch(scratch) as space:
        yield _cache_and_fit(recipe, runner, space).after_steps(runner)


def fit[Model](recipe: Recipe[Model], runner: Runner, scratch: Location | None) -> Fitted[Model]:
    """As `fitting`, but the result reads the user's own files, and so lasts."""
    with fitting(recipe, runner, scratch) as fitted:
        return fitted.on(recipe.inputs.with_mask_of(fitted.recipe.inputs))


def _cache_and_fit[Model](
    recipe: Recipe[Model],
    runner: Runner,
    scratch: Scratch,
    known: Fitted[Model] | None = None,
    stored: Record | None = None,
) -> Fitted[Model]:
    """The model that an unfinished run `stored` comes first, then one that is already `known`."""
    recipe = recipe.on(recipe.inputs.cached(runner, scratch))
    if known and (not stored or _is_stored(known.record(), stored)):
        return Fitted(recipe, known.model)
    return Fitted(recipe, recipe.restore(stored, runner) if stored else recipe.fit(runner))


def _is_stored(details: Record, stored: Record) -> bool:
    return not differences({key: stored.get(key) for key in details}, details)


@dataclass(frozen=True)
class Saving[Model]:
    """One recipe on its way to one path."""

    recipe: Recipe[Model]
    known: Fitted[Model] | None  # if it has been fitted already
    writer: Writer
    runner: Runner
    block: BlockShape
    scratch: Path | None

    @classmethod
    def to(
        cls,
        location: Location,
        work: Recipe[Model] | Fitted[Model],
        runner: Runner,
        storage: Storage,
        *,
        overwrite: bool = False,
        block: BlockShape = None,
        scratch: Location | None = None,
        suffix: str | None = None,
    ) -> Saving[Model]:
        """The location is a folder if there is a `suffix`, or documents and no image's suffix."""
        recipe, known = (work.recipe, work) if isinstance(work, Fitted) else (work, None)
        # A fit may have chosen the count of classes.
        outputs, read = known.job().outputs if known else recipe.outputs, recipe.inputs.paths
        common = recipe.grid, outputs, storage
        module = split_suffix(local_path(location).name)[2]
        writer: Writer
        if suffix or (recipe.documents and not module):
            folder = Folder(location, read, overwrite, suffix or FOLDER_SUFFIX)
            writer = FolderWriter(folder, *common, recipe.documents, runner.progress)
        else:
            kind = Store if module == "zarr_input" else File
            writer = Writer(kind(location, read, overwrite), *common, progress=runner.progress)
        block = recipe.block if block is None else block
        return cls(recipe, known, writer, runner, block, local_path(scratch) if scratch else None)

    def request(self) -> Record:
        return self.writer.request({**self.recipe.inputs.fingerprint(), **self.recipe.request()})

    @property
    def scratch_folder(self) -> Path:
        """The output's disk is the one that workers are sure to share, and /tmp may be memory."""
        return self.scratch or existing_folder(self.writer.destination.home)

    def outline(self, resuming: bool = False) -> JobOutline:
        """The job as it will be once its inputs are cached, to plan with before any work."""
        inputs, runner = self.recipe.inputs, self.runner
        recipe = self.recipe.on(inputs.as_if_cached(runner))
        outline = recipe.job(self.known.model) if self.known else recipe.outline()
        needed = max(0 if resuming else outline.preparing, inputs.caching_memory(runner))
        return dataclasses.replace(outline, preparing=needed)

    def check(self) -> None:
        """Refuse an output that cannot be written."""
        self.writer.check(self.runner.task_memory(1))

    def plan(self, outline: JobOutline) -> Plan:
        """Raises if the budget is too small."""
        sink = self.writer.sinks()[0]
        return make_plan(outline, sink.shard, sink.shard_bytes, self.runner, self.block)

    def run(self, then: Callable[[Fitted[Model], Record], None] | None = None) -> Record:
        """Returns the finished output's record.

        `then` gets the fitted recipe and that record, to write the destination's documents. The
        run can be resumed until it has returned.
        """
        destination = self.writer.destination
        with destination.locked():
            self.check()
            request = self.request()
            stored = destination.resumable(request)
            published = destination.finish_publishing()
            if any(volume.source.in_graph for volume in self.recipe.inputs.volumes):
                stored = None  # Nothing tells whether a graph would give the same voxels again.
            self.plan(self.outline(resuming=bool(stored)))
            with Scratch(self.scratch_folder) as scratch:
                if not (stored and published):
                    fitted, stored = self._write(scratch, request, stored)
                elif then:
                    fitted = self._fit(scratch, stored)
                if then:
                    destination.note_documents()
                    then(fitted, stored)
            destination.workspace.remove()
        return stored

    def _fit(self, scratch: Scratch, stored: Record | None) -> Fitted[Model]:
        return _cache_and_fit(self.recipe, self.runner, scratch, self.known, stored)

    def _write(
        self, scratch: Scratch, request: Record, stored: Record | None
    ) -> tuple[Fitted[Model], Record]:
        recipe, runner, writer = self.recipe, self.runner, self.writer
        if recipe.resumes_caching:
            fitted = Fitted(recipe, recipe.fit(runner))
        else:
            fitted = self._fit(scratch, stored)
            writer = dataclasses.replace(writer, computed=fitted.job().outputs)
        record = writer.begin(request, fitted.record(), resume=bool(stored))
        with writer.session() as ledger:
            runner.check([ledger.session])
            if recipe.resumes_caching:
                kept = ResumableScratch(writer.destination.workspace.path)
                fitted = self._fit(scratch if self.scratch else kept, None)
            fitted = fitted.after_steps(runner, ledger)
            levels = pyramid_steps(fitted.job(), writer.sinks(), writer.factors, self.block)
            run_steps(levels, runner, ledger)
            frames, classes = writer.grid.shape[0], len(record["classes"])
            counts = counts_by_frame(ledger.open_step(FINEST), frames, classes)
            record |= {**fitted.record(), "counts": counts, "complete": True}
            texts: Mapping[str, str] = {}
            if writer.documents:
                texts = fitted.recipe.compose(fitted.model, record, writer.results(), runner)
            arriving = writer.finish(record, texts, ledger)
        recipe.inputs.check_unchanged()
        writer.destination.publish(record, arriving)
        return fitted, record
