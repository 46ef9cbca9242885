"""The widget: messages between the page and its session, and saving and running from it."""

import contextlib
import math
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

import anywidget
import traitlets
import xarray as xr

from volseg.apps.convert.api import save
from volseg.apps.masking import open_inputs
from volseg.apps.scribbles.files import MAX_CLASSES, read_scribbles, write_strokes
from volseg.apps.scribbles.model import ScribbleModel
from volseg.apps.scribbles.recipe import Settings
from volseg.apps.scribbles.strokes import MAX_LABEL, Strokes
from volseg.apps.segment.api import labelled_dataset
from volseg.core.colours import class_colour
from volseg.core.regions import Region
from volseg.engine.opening import open_runner
from volseg.errors import InputError
from volseg.io.inputs import Image
from volseg.io.paths import Location
from volseg.io.scratch import Scratch
from volseg.io.selection import Selection, Spacing
from volseg.lazy_results import as_names
from volseg.notebook import views
from volseg.notebook.session import PaintingSession

HERE = Path(__file__).parent


class Painter(anywidget.AnyWidget):
    """See `volseg.paint`."""

    _esm, _css = HERE / "painter.js", HERE / "painter.css"
    scene = traitlets.Dict().tag(sync=True)  # what the page must know of the image
    classes: Any = traitlets.List().tag(sync=True)  # of dicts: label, name and colour
    status = traitlets.Unicode().tag(sync=True)  # of the overlay
    notice = traitlets.Unicode().tag(sync=True)  # of saving and running

    def __init__(
        self,
        image: Image,
        scribbles: Image | None,
        *,
        classes: Sequence[str] | Mapping[int, str],
        size: int,
        mask: Image | None,
        slices: bool,
        axes: str | None,
        spacing: Spacing | None,
        seed: int,
        scratch: Location | None,
        memory: int | str | None,
        workers: int | None,
    ) -> None:
        named = dict(classes if isinstance(classes, Mapping) else enumerate(classes, 1))
        if not all(isinstance(label, int) and 0 < label <= MAX_LABEL for label in named):
            raise InputError(f"A class's label is a whole number from 1 to {MAX_LABEL:,}.")
        if not 64 <= size <= 2048:
            raise InputError(f"The view's size must be from 64 to 2048 pixels, not {size}.")
        selection, stack = Selection(axes, spacing, scratch=scratch), contextlib.ExitStack()
        self._release = weakref.finalize(self, stack.close)
        inputs = open_inputs(image, mask, selection)
        strokes = Strokes(inputs.grid.shape)
        with open_runner(workers, memory) as runner:
            if scribbles is not None:
                strokes = read_scribbles(scribbles, image, inputs, selection, runner).strokes
            cached = inputs.cached(runner, stack.enter_context(Scratch(scratch)))
            self._session = PaintingSession(
                cached, strokes, slices, Settings.of({"seed": seed}, None), runner
            )
        self._viewer = views.Viewer(image, cached, selection, self._session.summary.values)
        self._inputs = inputs.with_mask_of(cached)
        self._image, self._respaced = image, spacing is not None
        self._running = {"memory": memory, "workers": workers, "scratch": scratch}
        self._thread = futures.ThreadPoolExecutor(1, "volseg-run")
        self._run: futures.Future[None] | None = None
        self._saved: set[str] = set()
        step = inputs.grid.step
        scene = {
            "shape": inputs.grid.shape,
            "size": size,
            "stretch": abs(step[2] / step[3]),
            "widest": self._viewer.widest,
            "previewed": self._session.preview_edge,
        }
        super().__init__(scene=scene)
        named = dict.fromkeys(strokes.labels, "") | strokes.names | named
        for label in sorted(named):
            self._add_class(label, named[label])
        while len(self.classes) < 2:
            self._add_class()
        self.on_msg(self._handle)

    @property
    def names(self) -> dict[int, str]:
        return {each["label"]: str(each["name"]) for each in self.classes}

    @property
    def model(self) -> ScribbleModel:
        """What the strokes so far teach, to apply to other images."""
        return self._session.fitted(self._inputs, self.names, ("label",)).model.model

    def result(self, outputs: str | Sequence[str] = "label") -> xr.Dataset:
        """The lazy result on the whole image, as from `volseg.segment`."""
        fitted = self._session.fitted(self._inputs, self.names, as_names(outputs))
        return labelled_dataset(fitted, self._image, None, False, self._respaced)

    def save_scribbles(self, path: Location, overwrite: bool = False) -> None:
        """Write the strokes and names: as boxes to a .json file, or else as a label image."""
        strokes = Strokes(self._session.shape, self._session.strokes.boxes, self.names)
        with open_runner(self._running["workers"], self._running["memory"]) as runner:  # type: ignore[arg-type]
            write_strokes(
                strokes, self._inputs, path, overwrite or str(path) in self._saved, runner
            )
        self._saved.add(str(path))
        self.notice = f"Saved the strokes to {path}."

    def run(
        self, path: Location, outputs: str | Sequence[str] = "label", overwrite: bool = False
    ) -> futures.Future[None]:
        """Start to save the whole result, on the current Dask client if there is one."""
        if self._run and not self._run.done():
            raise InputError("A run is under way. Wait for it to end.")
        result = self.result(outputs)
        self.notice = f"Writing {path} …"

        def work() -> None:
            try:
                save(result, path, overwrite=overwrite, **self._running)  # type: ignore[arg-type]
            except Exception as error:
                self.notice = str(error) if isinstance(error, InputError) else f"Failed: {error!r}"
                raise
            self.notice = f"Wrote {path}."

        self._run = self._thread.submit(work)
        return self._run

    def close(self) -> None:
        super().close()
        if release := getattr(self, "_release", None):
            release()

    def _add_class(self, label: int | None = None, name: str = "") -> None:
        if len(self.classes) >= MAX_CLASSES:
            raise InputError(f"There can be up to {MAX_CLASSES} classes.")
        label = label or min(set(range(1, MAX_CLASSES + 1)) - set(self.names))
        entry = {"label": label, "name": name, "colour": class_colour(len(self.classes))}
        self.classes = [*self.classes, entry]

    @contextlib.contextmanager
    def _telling(self, line: str) -> Iterator[None]:
        """A notebook shows no error of a widget's handler, so it goes to a line of the widget."""
        try:
            yield
        except Exception as error:
            setattr(
                self, line, str(error) if isinstance(error, InputError) else f"Failed: {error!r}"
            )
            if not isinstance(error, InputError):
                self.log.exception("volseg's painter failed")

    def _handle(self, widget: Any, message: dict[str, Any], buffers: Any) -> None:
        """Every message gets a last reply, which the page waits for before it sends another."""
        action = message["action"]
        if action == "stroke" and (self._run is None or self._run.done()):
            self.notice = ""
        with self._telling("notice"):
            if action == "stroke":
                self._session.stroke(
                    *(message[key] for key in ("plane", "points", "radius", "label"))
                )
            elif action == "undo":
                self._session.undo()
            elif action == "add":
                self._add_class()
            elif action == "save":
                self.save_scribbles(message["path"], message["overwrite"])
            elif action == "run":
                self.run(message["path"], overwrite=message["overwrite"])
        with self._telling("status"):
            if action in ("look", "overlay", "stroke", "undo"):
                self._show(action, message["view"])
        self.send({"done": message["id"]})

    def _show(self, action: str, view: dict[str, Any]) -> None:
        spans = [(at, at + 1) for at in view["plane"]] + view["spans"]
        region = tuple(
            slice(
                start := min(max(math.floor(low), 0), length - 1),
                min(max(math.ceil(high), start + 1), length),
            )
            for (low, high), length in zip(spans, self._session.shape, strict=True)
        )
        stride = max(int(view["scale"]), 1)
        colours = {each["label"]: each["colour"] for each in self.classes}
        if action == "look":
            self._deliver(region, stride, image=self._viewer.picture(region, stride))
        if action != "overlay":
            painted = views.strokes_in(self._session.strokes, region, stride)
            self._deliver(region, stride, strokes=views.label_picture(painted, colours))
        if action == "look":
            return
        try:
            shown = self._session.look_at(region)
            if len(self._session.strokes.labels) < 2:
                raise InputError("Paint at least two classes.")
            labels, confidence = self._session.preview()
        except InputError:
            self._deliver(region, 1, labels=b"", doubt=b"")
            raise
        self._deliver(
            shown,
            1,
            labels=views.label_picture(labels, colours),
            doubt=views.doubt_picture(confidence),
        )
        weights = ", ".join(f"{name} {share:.0%}" for name, share in self.model.weights.items())
        self.status = f"Weights: {weights}." + " Zoom in to see all of the overlay." * (
            shown != region
        )

    def _deliver(self, region: Region, stride: int, **pictures: bytes) -> None:
        corner = [part.start for part in region]
        self.send(
            {"layers": list(pictures), "corner": corner, "stride": stride}, [*pictures.values()]
        )
