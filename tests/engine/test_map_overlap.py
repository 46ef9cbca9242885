"""The path through Dask's map_overlap gives the bits of streaming, and keeps the same promises."""

import re
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from painting import grains
from support import finished_shards, labels_at, noisy, start, wait_for, write_zarr

import volseg
from volseg.apps.demo.phantom import rock
from volseg.engine import plan, runner
from volseg.filters.base import BuiltinFilter
from volseg.io.output import shards

SHAPE = 9, 33, 130
FILTERS = [
    "gaussian:1.5",
    "box:2",
    "ball:2",
    "membrane:1",
    "diffusion:1",
    "bilateral:1",
    "trilateral:1",
    "structure:1",
    "path:2",
]


@pytest.fixture
def graphs(monkeypatch):
    """The depth of each call of map_overlap. Shards and graphs are small, so there are many."""
    depths, map_overlap = [], da.map_overlap

    def noted(*arguments, **options):
        depths.append(options["depth"])
        return map_overlap(*arguments, **options)

    monkeypatch.setattr(da, "map_overlap", noted)
    monkeypatch.setattr(shards, "CHUNK_BYTES", 2**15)
    monkeypatch.setattr(plan, "MAX_GRAPH_BLOCKS", 0)
    return depths


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return write_zarr(tmp_path_factory.mktemp("scan") / "scan.zarr", noisy(SHAPE), (4, 10, 50))


@pytest.fixture
def assert_same_bits(graphs, tmp_path):
    def arrays(result, name, **options):
        volseg.save(result, tmp_path / name, precision="float32", **options)
        members = zarr.open_group(tmp_path / name, mode="r").members(max_depth=None)
        return {key: a[...].tobytes() for key, a in members if isinstance(a, zarr.Array)}

    def check(result, **options):
        graphs.clear()
        streamed = arrays(result, "streamed.zarr", **options)
        assert not graphs
        overlapped = arrays(result, "overlapped.zarr", map_overlap=True, block=16, **options)
        assert graphs and overlapped == streamed

    return check


def test_every_filter_is_tried():
    own = {getattr(volseg, name) for name in volseg.__all__ if name[0].isupper()}
    names = {kind.__name__.lower() for kind in own if issubclass(kind, BuiltinFilter)}
    assert names == {spec.partition(":")[0] for spec in FILTERS}


@pytest.mark.parametrize("spec", FILTERS)
def test_every_filter_gives_the_same_bits(scan, assert_same_bits, spec):
    image = volseg.open(scan)
    model = volseg.Model.given(np.quantile(image.values, [0.1, 0.5, 0.9]), float(image.std()) / 2)
    assert_same_bits(volseg.smooth(volseg.log_likelihood(image, model), spec))


@pytest.mark.parametrize("method", ["auto", "msl", "bf-gmm", "gmm", "gmmf"])
def test_every_method_gives_the_same_bits(scan, assert_same_bits, method):
    mask = np.broadcast_to(np.arange(SHAPE[2]) < 70, SHAPE)
    outputs = "label", "probability", "confidence"
    result = volseg.segment(scan, classes=3, method=method, mask=mask, outputs=outputs)
    assert_same_bits(result, pyramid=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda image, strokes: volseg.segment(image, scribbles=strokes),
        lambda image, strokes: volseg.segment(image, scribbles=strokes, method="msl"),
        lambda image, strokes: volseg.denoise(image),
        lambda image, strokes: volseg.stereo(image, np.roll(image, -3, 1), 6),
        lambda image, strokes: volseg.stereo(image, np.roll(image, -3, 1), 6, method="paper"),
    ],
)
def test_other_applications_give_the_same_bits(assert_same_bits, make):
    image, _, strokes = grains((70, 260))
    assert_same_bits(make(image, strokes))


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("opened", [volseg.open, da.from_zarr])
def test_a_cluster_gives_the_same_bits(scan, assert_same_bits, graphs, opened):
    result = volseg.segment(opened(scan), volseg.fit(scan, 3), outputs="probability")
    assert_same_bits(result, workers=1)
    assert len(graphs) > 1 and any(graphs[0])


def test_a_lazy_result_takes_the_path_that_it_is_told(long_job, graphs):
    options = {"model": volseg.fit(long_job.path, 3), "block": 100}
    volseg.segment(long_job.path, **options)
    assert not graphs
    result = volseg.segment(long_job.path, **options, map_overlap=True)
    assert len(graphs) == 1 and any(graphs[0])
    np.testing.assert_array_equal(result.label[90:110], long_job.labels[90:110])


def test_saving_keeps_the_choice_of_a_lazy_result(scan, graphs, tmp_path):
    result = volseg.denoise(scan, map_overlap=True)
    graphs.clear()
    volseg.save(result, tmp_path / "out.zarr")
    assert graphs


def test_a_killed_run_resumes_by_either_path(cli, long_job, tmp_path):
    output = tmp_path / "labels.zarr"
    command = "segment", long_job.path, "-o", output, "--classes", 3
    done = {}
    for choice in (["--map-overlap"], []):
        process = start(*command, *choice, "--block", 24, "--workers", 1)
        wait_for(lambda done=done: len(finished_shards(output)) > len(done))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1] and process.returncode == 130
        before, done = done, finished_shards(output)
        assert before.items() < done.items()
    cli(*command, "--map-overlap")
    np.testing.assert_array_equal(labels_at(output), long_job.labels)


def test_the_least_budget_that_is_accepted_is_kept(cli, refused, long_job, tmp_path):
    (tmp_path / "model.json").write_text(volseg.fit(long_job.path, 3).to_json())
    options = "--model", "model.json", "--map-overlap", "--probabilities"
    command = "segment", long_job.path, "-o", "out.zarr", *options, "--memory"
    (needed,) = re.findall(r"--memory (\d+)MB", refused(*command, "50MB"))
    tracemalloc.start()
    try:
        cli(*command, f"{needed}MB")
        assert tracemalloc.get_traced_memory()[1] < int(needed) * 10**6 - runner.BASE_BYTES
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(labels_at(tmp_path / "out.zarr"), long_job.labels)


def test_the_workflow_runs_em_on_stored_layers(worker_processes, tmp_path):
    truth, image = rock((24, 48, 64), 0.4)
    scan = write_zarr(tmp_path / "scan.zarr", image, (12, 24, 32))
    script = Path(__file__).parents[2] / "workflows" / "layers_em.py"
    options = "--classes", "3", "--rounds", "3", "--scheduler", worker_processes.scheduler_address
    subprocess.run([sys.executable, script, scan, tmp_path / "em", *options], check=True)
    plain = volseg.segment(image, classes=3, method="gmm").label.values
    labels = labels_at(tmp_path / "em/labels.zarr")
    assert (labels != truth).mean() < (plain != truth).mean() / 2
    model = volseg.Model.from_json((tmp_path / "em/model.json").read_text())
    means = [image[truth == label].mean() for label in (1, 2, 3)]
    np.testing.assert_allclose(model.means[:, 0], means, atol=model.noise[0] / 4)
    assert xr.open_zarr(tmp_path / "em/layers.zarr").image.shape == (3, *image.shape)
