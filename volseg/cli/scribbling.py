"""volseg segment and volseg fit, with --scribbles or with a model of them."""

import functools
from dataclasses import dataclass
from typing import Any

from volseg.apps.masking import open_inputs
from volseg.apps.scribbles.files import read_scribbles
from volseg.apps.scribbles.model import FORMAT, KEY, ScribbleModel
from volseg.apps.scribbles.paper import Paper
from volseg.apps.scribbles.recipe import Scribbling, Settings
from volseg.cli import cohort, jobs, tables
from volseg.cli.options import Modelling, Reading, Running, Storing
from volseg.engine.runner import Runner
from volseg.errors import InputError
from volseg.io.output.destination import record_at
from volseg.io.output.durable import write_text
from volseg.io.paths import local_path
from volseg.io.scratch import Scratch
from volseg.run import Saving


def holds_model(name: str) -> bool:
    """Whether a saved model, or an earlier result, came from scribbles."""
    path = local_path(name)
    if path.suffix.lower() != ".json" and path.exists() and (record := record_at(path)):
        return KEY in record
    return path.is_file() and FORMAT.encode() in jobs.beginning(path)


def read_model(name: str) -> ScribbleModel:
    path = local_path(name)
    if path.suffix.lower() != ".json" and (record := record_at(path)):
        return ScribbleModel.from_dict(record[KEY], name)
    return ScribbleModel.from_json(jobs.model_text(path, name), name)


def source_table(model: ScribbleModel) -> str:
    if isinstance(model.learnt, Paper):
        rows = [[name, f"{share:.4f}"] for name, share in model.weights.items()]
        return tables.aligned([["Source", "Confidence"], *rows], left=1)
    skills = model.learnt.skills.measured
    rows = [[name, f"{skills[name]:.0%}", f"{share:.0%}"] for name, share in model.weights.items()]
    return tables.aligned([["Source", "Skill on held-out strokes", "Weight"], *rows], left=1)


@dataclass(frozen=True)
class Request:
    scribbles: str | None
    model: str | None
    report: str | None
    modelling: Modelling
    reading: Reading
    running: Running
    names: tuple[str, ...] = ("label",)

    @functools.cached_property
    def _given(self) -> tuple[ScribbleModel | None, Settings]:
        model = read_model(self.model) if self.model else None
        settings = {**vars(self.modelling), "report": self.report, "seed": self.running.seed}
        return model, Settings.of({**settings, "mask": None, "slices": None}, model)

    def _recipe(
        self, runner: Runner, images: list[str], mask: str | None, output: str
    ) -> Scribbling:
        given, selection = self._given, self.reading.selection(self.running.scratch_for(output))
        inputs, painted = open_inputs(images, mask, selection), None
        jobs.introduce(inputs, self.running)
        if self.scribbles is not None:
            path = cohort.companion(images[0], self.scribbles)
            painted = read_scribbles(path, images, inputs, selection, runner)
        return Scribbling(inputs, painted, *given, self.names, self.modelling.slices)

    def _saving(
        self, runner: Runner, storing: Storing, images: list[str], mask: str | None, output: str
    ) -> Saving:
        recipe = self._recipe(runner, images, mask, output)
        also_read = recipe.scribbles.paths if recipe.scribbles else [local_path(str(self.model))]
        return jobs.saving(recipe, output, runner, storing, self.running, also_read)

    def segment(
        self,
        images: list[str],
        output: str,
        storing: Storing,
        save_model: str | None,
        each: bool,
        suffix: str | None,
    ) -> int:
        running, mask = self.running, self.modelling.mask
        if each and self.scribbles is not None and "{" not in self.scribbles:
            raise InputError(
                "With --each, name every image's strokes, as in {folder}/{stem}_strokes.png. To "
                "use one image's for all, run `volseg fit --scribbles`, and then give --model."
            )
        with running.runner() as runner:
            prepare = functools.partial(self._saving, runner, storing)
            if each:
                return cohort.run_each(images, mask, output, suffix, prepare, running)
            task = prepare(images, mask, output)
            jobs.claim_documents(task, {"model": save_model})

            def write_model(recipe: Scribbling, record: dict[str, Any]) -> None:
                write_text(str(save_model), ScribbleModel.from_dict(record[KEY]).to_json())

            record = jobs.carry_out(task, running, write_model if save_model else None)
        if record:
            model = ScribbleModel.from_dict(record[KEY])
            if self.scribbles is not None:
                running.say(source_table(model) + "\n")
            running.say(tables.volume_table(record, task.recipe.grid))
        return 0

    def fit(self, images: list[str], output: str) -> None:
        running = self.running
        with running.runner() as runner, Scratch(running.scratch_for(output)) as scratch:
            recipe = self._recipe(runner, images, self.modelling.mask, output)
            assert recipe.scribbles is not None
            taken = [*recipe.inputs.paths, *recipe.scribbles.paths]
            jobs.check_text_path(output, "model", taken, running.overwrite)
            if running.dry_run:
                print(f"Classes  {', '.join(map(str, recipe.labels))}")
                return
            model = recipe.prepared(recipe.inputs.cached(runner, scratch), runner).model
        assert model is not None
        write_text(output, model.to_json())
        running.say(f"Wrote {output}\n{source_table(model)}")
