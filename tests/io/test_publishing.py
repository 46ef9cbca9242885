"""A run is stopped at every file operation in turn, and then resumed."""

import dataclasses
import errno
import itertools
import json
import os
import re
import shutil
import stat
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from file_operations import before_each_change, contents, restore
from halves import Halves
from support import labels_at, noisy, write_zarr

import volseg
from volseg.core import regions
from volseg.engine.opening import open_runner
from volseg.io.inputs import Inputs
from volseg.io.opening import open_uncropped
from volseg.io.output import shards
from volseg.io.output.destination import manifest_at, record_at, unfinished_record
from volseg.io.output.storage import Storage
from volseg.io.selection import Selection
from volseg.run import Saving

VALUES = np.linspace(0, 1, 8 * 6, dtype=np.float32).reshape(8, 6)
OLD, NEW = 0.7, 0.3  # thresholds


@dataclasses.dataclass
class Site:
    """A folder with one output in it, and the user's own file as near to it as can be."""

    folder: Path
    name: str
    suffix: str | None = None  # of the images, if the output is a folder
    ome_version: str = "0.5"

    def __post_init__(self):
        self.output = self.folder / self.name
        self.is_file = self.output.suffix == ".tif"
        self.notes = (self.folder if self.is_file else self.output) / "mine.txt"
        self.folder.mkdir()

    def save(self, level, overwrite=False, **fields):
        # The old result differs in its format, so that it has entries that the new one lacks.
        storage = Storage("0.4" if level == OLD else self.ome_version)
        recipe = Halves(Inputs.open(VALUES), level, **fields)
        with open_runner(1) as runner:
            options = {"overwrite": overwrite, "suffix": self.suffix}
            Saving.to(self.output, recipe, runner, storage, **options).run()

    def prepare(self, replacing):
        if replacing:
            self.save(OLD)
            self.notes.write_text("mine")
        return contents(self.folder)

    def reset(self, state):
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        restore(state)

    def images(self):
        if self.suffix:
            return [self.output / f"{name}{self.suffix}" for name in ("label", "share")]
        return [
            self.output,
            self.folder / "out_share.tif" if self.is_file else self.output / "share",
        ]

    def level(self):
        """The threshold of the result that passes for finished, once it has proved whole."""
        if self.suffix:
            record = manifest_at(self.output)
        else:
            record = record_at(self.output) if self.output.exists() else None
        if not (record and record["complete"]):
            return None
        level = record["request"]["level"]
        for path, values in zip(self.images(), [1 + (level < VALUES), VALUES], strict=True):
            image = open_uncropped(path, Selection())
            assert image.stored.record["request"]["level"] == level
            found = image.source.read(regions.whole(image.source.shape))
            np.testing.assert_allclose(found.squeeze(), values, atol=1 / 500)
        assert not self.suffix or (self.output / "notes.txt").read_text() == "0.50"
        return level

    def check_stopped(self, replacing):
        """Returns whether a result passes for finished."""
        level = self.level()
        if level is None and replacing:  # Only while the whole new result is being moved in.
            assert "counts" in unfinished_record(self.output)
        assert not replacing or self.notes.read_text() == "mine"
        return level is not None

    def resume(self, replacing, finished):
        """The same command again must leave just what an undisturbed run leaves."""
        try:
            self.save(NEW, overwrite=replacing)
        except volseg.InputError as error:  # Only the lock was left to remove.
            assert "Add `overwrite=True`" in str(error) and not unfinished_record(self.output)
        assert contents(self.folder) == finished


KINDS = {
    "store": ("out.zarr",),
    "store of format 2": ("out.zarr", None, "0.4"),
    "file": ("out.tif",),
    "folder": ("out", ".nii"),
    "folder of stores": ("out", ".zarr"),
}


@pytest.fixture
def site(request, tmp_path):
    return Site(tmp_path / "site", *KINDS[request.param])


@pytest.fixture
def _two_shards(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 64)


@pytest.fixture
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def outline(state):
    """What tells two states apart, without the random names of drafts and their content."""
    names = {re.sub(r"[0-9a-f]{8,}", "", str(path)): content for path, content in state.items()}
    return frozenset(item for item in names.items() if not item[0].endswith(".partial"))


@pytest.mark.usefixtures("_two_shards", "_no_waiting_for_the_disk")
@pytest.mark.parametrize(
    ("site", "replacing"),
    [("store of format 2", False), ("store", True), ("file", True), ("folder", True)],
    indirect=["site"],
)
def test_a_run_that_is_killed_anywhere_loses_nothing(site, replacing):
    """A kill leaves the files just as they are, so each state of one run stands for a kill."""
    site.prepare(replacing)
    states = []
    with before_each_change(site.folder, lambda *_: states.append(contents(site.folder))):
        site.save(NEW, overwrite=replacing)
    finished = contents(site.folder)
    assert site.level() == NEW and not list(site.folder.rglob("*.unfinished"))
    distinct = {outline(state): state for state in states}
    assert len(distinct) > 40
    for state in distinct.values():
        site.reset(state)
        site.check_stopped(replacing)
        site.resume(replacing, finished)


def failing_at(count):
    """Ctrl-C reaches only the main thread. In the others, the disk is full."""
    numbers = itertools.count()

    def call(*_):
        if next(numbers) == count:
            main = threading.current_thread() is threading.main_thread()
            raise KeyboardInterrupt if main else OSError(errno.ENOSPC, "No space left")

    return call, numbers


@pytest.mark.usefixtures("_two_shards", "_no_waiting_for_the_disk")
@pytest.mark.parametrize("site", ["store", "file", "folder"], indirect=True)
def test_an_overwrite_that_fails_anywhere_leaves_the_old_result_or_the_new(site):
    before, places = site.prepare(replacing=True), []
    with before_each_change(site.folder, lambda _, arguments: places.append(str(arguments[1]))):
        site.save(NEW, overwrite=True)
    finished, resumed = contents(site.folder), set()
    # Until its journal lists the moves, a run touches only its workspace. One kind shows that.
    journal = max(count for count, place in enumerate(places) if place.endswith("job.json"))
    for count in itertools.count(0 if site.is_file else journal):
        site.reset(before)
        call, numbers = failing_at(count)
        try:
            with before_each_change(site.folder, call):
                site.save(NEW, overwrite=True)
        except KeyboardInterrupt, OSError:
            pass
        if next(numbers) <= count:
            break
        if (state := outline(contents(site.folder))) not in resumed:
            resumed.add(state)
            assert site.check_stopped(replacing=True)
            site.resume(True, finished)
    assert count >= len(places) > 60


def on_disk(path):
    """What a sync of a file or folder makes safe."""
    status = os.stat(path)  # noqa: PTH116 (it may be a descriptor)
    if stat.S_ISDIR(status.st_mode):
        return {entry.name: entry.inode() for entry in os.scandir(path)}
    return status.st_size, status.st_mtime_ns


@pytest.mark.usefixtures("_two_shards")
@pytest.mark.parametrize("site", KINDS, indirect=True)
def test_each_step_is_on_the_disk_before_the_next_relies_on_it(site, monkeypatch):
    site.prepare(replacing=True)
    synced, steps = {}, []
    work = site.folder / "out.tif.unfinished" if site.is_file else site.output / ".unfinished"
    monkeypatch.setattr(os, "fsync", lambda fd: synced.update({os.fstat(fd).st_ino: on_disk(fd)}))

    def require(step, paths):
        steps.append(step)
        assert [p for p in paths if synced.get(p.stat().st_ino) != on_disk(p)] == [], step

    def watch(event, arguments):
        source, place = Path(arguments[0]), Path(str(arguments[1]))
        if event == "os.rename" and place.parent == work / "done/0":
            require("a shard's record", (work / "store").rglob("*"))
        elif event == "os.rename" and place == work / "job.json":
            arriving = json.loads(source.read_text())["journal"]["arriving"].values()
            entries = [work / path for path in arriving]
            inner = [path for entry in entries for path in entry.rglob("*")]
            require("the journal", [source, *entries, *inner, *(e.parent for e in entries)])
        elif event == "os.rename" and place == work / "old" / source.name and "moves" not in steps:
            require("moves", [work, work / "job.json"])
        elif event == "os.remove" and source == work / "begun":
            require("the clean-up", [site.notes.parent])

    with before_each_change(site.folder, watch):
        site.save(NEW, overwrite=True)
    assert steps.count("a shard's record") >= 2
    assert steps[-3:] == ["the journal", "moves", "the clean-up"]


def killed_at(site, moment):
    """Leave the site as a kill would at the first operation for which `moment` holds."""
    states = []
    with before_each_change(
        site.folder, lambda *_: moment() and states.append(contents(site.folder))
    ):
        site.save(NEW, overwrite=True)
    site.reset(states[0])


@pytest.mark.parametrize("site", ["store", "file", "folder"], indirect=True)
def test_a_half_moved_result_says_so_and_needs_no_more_computing(site, monkeypatch):
    site.prepare(replacing=True)
    labels = site.output / "label" if site.name == "out.zarr" else site.images()[0]
    killed_at(site, lambda: not labels.exists())
    assert unfinished_record(site.output)["complete"] is False
    if not site.suffix:
        with pytest.raises(volseg.InputError, match="unfinished"):
            volseg.open(site.output)
    with pytest.raises(volseg.InputError, match="level differed"):
        site.save(0.5)
    monkeypatch.setattr(Halves, "split", None)
    site.save(NEW)
    assert site.level() == NEW


@pytest.mark.parametrize("site", ["file", "folder"], indirect=True)
def test_a_file_that_the_user_puts_in_the_way_meanwhile_is_kept(site, monkeypatch):
    site.prepare(replacing=True)
    label, split = site.images()[0], Halves.split
    killed_at(site, lambda: not label.exists())
    label.write_text("mine")
    with pytest.raises(volseg.InputError, match="will not replace"):
        site.save(NEW, overwrite=True)
    assert label.read_text() == "mine"
    label.unlink()
    monkeypatch.setattr(Halves, "split", lambda *given: label.write_text("new") and split(*given))
    with pytest.raises(volseg.InputError, match="will not replace"):
        site.save(0.5, overwrite=True)
    assert label.read_text() == "new"


@pytest.mark.parametrize("site", ["file"], indirect=True)
def test_a_result_that_is_deleted_before_the_clean_up_is_made_again(site):
    killed_at(site, site.output.exists)
    site.output.unlink()
    site.save(NEW, overwrite=True)
    assert site.level() == NEW


@pytest.mark.parametrize("site", ["store"], indirect=True)
def test_the_user_s_own_arrays_in_a_store_stay_visible_and_are_never_replaced(site):
    volseg.save(volseg.decide(VALUES), site.output)
    group = zarr.open_group(site.output, use_consolidated=False)
    group.create_array("share", data=VALUES, dimension_names=["y", "x"])
    with pytest.raises(volseg.InputError, match="share already exists and volseg did not write"):
        site.save(NEW, overwrite=True)
    volseg.save(volseg.decide(1 - VALUES), site.output, overwrite=True)
    stored = xr.open_zarr(site.output)
    np.testing.assert_array_equal(stored.share, VALUES)
    np.testing.assert_array_equal(stored.label, 1 + (VALUES < 0.5))


def test_a_store_from_a_folder_of_results_can_be_replaced_alone(tmp_path):
    site = Site(tmp_path / "site", "out", ".zarr")
    site.save(OLD)
    volseg.save(volseg.decide(VALUES), site.images()[0], overwrite=True)
    np.testing.assert_array_equal(labels_at(site.images()[0]), 1 + (VALUES > 0.5))


def interrupt_at(name):
    def call(event, arguments):
        if event == "os.rename" and Path(arguments[1]).name == name:
            raise KeyboardInterrupt

    return call


@pytest.mark.parametrize("stop", ["model.json", "r.html"])
@pytest.mark.parametrize("output", ["out.zarr", "out.tif"])
def test_an_interrupted_model_or_report_resumes(cli, refused, tmp_path, monkeypatch, stop, output):
    write_zarr(tmp_path / "scan.zarr", noisy())
    command = "segment", "scan.zarr", "-o", output, "--classes", 3, "--report", "r.html"
    with before_each_change(tmp_path, interrupt_at(stop)):
        cli(*command, "--save-model", "model.json", status=130)
    assert json.loads(cli("info", output, "--json").out)["complete"]
    Path("other.json").write_text(volseg.Model.given([0, 1], noise=1).to_json())
    assert "other.json already exists" in refused(*command, "--save-model", "other.json")
    monkeypatch.setattr(shards.ShardSink, "write", None)
    cli(*command, "--save-model", "model.json")
    model = volseg.Model.from_json(Path("model.json").read_text())
    np.testing.assert_array_equal(volseg.segment(noisy(), model).label, volseg.open(output))
    assert "Segmentation of scan.zarr" in Path("r.html").read_text()
    left = {path.name for path in tmp_path.iterdir()}
    assert left == {"scan.zarr", output, "model.json", "other.json", "r.html"}


def test_a_fit_that_is_interrupted_during_its_report_resumes(cli, refused, tmp_path):
    tifffile.imwrite("scan.tif", noisy())
    command = "fit", "scan.tif", "-o", "model.json", "--report", "r.html", "--classes"
    with before_each_change(tmp_path, interrupt_at("r.html")):
        cli(*command, 3, status=130)
    assert "model.json already exists" in refused(*command, 2)
    cli(*command, 3)
    assert "Preview of scan.tif" in Path("r.html").read_text()
