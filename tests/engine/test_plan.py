import gc
import math
import re
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import zarr
from support import noisy, write_zarr
from zarr.storage import LocalStore

import volseg
from volseg.engine import runner
from volseg.engine.opening import open_runner
from volseg.engine.passes import Pass
from volseg.io.inputs import Inputs


@pytest.fixture
def chunk_reads(monkeypatch):
    keys, get = [], LocalStore.get_sync

    def counted(store, key, *arguments, **options):
        if store.root.name == "scan.zarr" and key.startswith("c/"):
            keys.append(key)
        return get(store, key, *arguments, **options)

    monkeypatch.setattr(LocalStore, "get_sync", counted)
    return keys


@pytest.fixture(scope="module")
def model():
    return volseg.fit(noisy(), 3)


def test_saving_decodes_few_chunks_twice(long_job, model, tmp_path, chunk_reads):
    volseg.save(volseg.segment(long_job.path, model), tmp_path / "out.zarr", workers=2)
    assert len(set(chunk_reads)) == 32 and len(chunk_reads) <= 2 * 32


def test_a_slice_of_a_lazy_result_reads_only_its_blocks(long_job, model, chunk_reads):
    result = volseg.segment(volseg.open(long_job.path), model, block=64)
    assert len(set(chunk_reads)) <= 16  # of 32, to check the model's scale
    chunk_reads.clear()
    assert result.label[:10, :10, :10].values.shape == (10, 10, 10)
    assert len(chunk_reads) == 4


def test_nothing_is_computed_while_a_graph_is_built(model):
    def fail(block):
        raise AssertionError

    image = da.zeros((40, 40, 40), chunks=20).map_blocks(fail, meta=np.empty((0, 0, 0)))
    result = volseg.segment(image, model, outputs=["label", "confidence"])
    assert sum(key[0].startswith("segment") for key in result.__dask_graph__()) == 8


def test_a_small_budget_is_refused_with_a_number_that_works(cli, refused, long_job):
    command = "segment", long_job.path, "-o", "out.zarr", "--classes", 3, "--memory"
    (needed,) = re.findall(r"--memory (\w+)", refused(*command, "50MB"))
    cli(*command, needed)


@pytest.mark.parametrize("extra", [(), ("--probabilities", "--confidence")])
def test_arrays_stay_within_the_budget(cli, long_job, model, tmp_path, extra):
    (tmp_path / "model.json").write_text(model.to_json())
    command = "segment", long_job.path, "-o", "out.zarr", "--model", "model.json", *extra
    tracemalloc.start()
    try:
        cli(*command, "--memory", f"{runner.BASE_BYTES + 150_000_000}")
        assert tracemalloc.get_traced_memory()[1] < 150_000_000
    finally:
        tracemalloc.stop()


def test_a_dry_run_plans_ten_terabytes_and_writes_nothing(cli, tmp_path):
    shape = (17_100,) * 3
    zarr.create_array(tmp_path / "huge.zarr", shape=shape, chunks=(128,) * 3, dtype="uint16")
    options = "--classes", 3, "--dry-run", "--memory", "2GB", "--block", 50
    plan = cli("segment", "huge.zarr", "-o", "out.zarr", *options).out
    assert math.prod(shape) * 2 > 1e13 and "5 TB before compression" in plan
    assert "of 50 × 50 × 50" in plan and re.search(r"Halo +\d+ × ", plan)
    assert [path.name for path in tmp_path.iterdir()] == ["huge.zarr"]


def test_blocks_outside_the_mask_are_not_read(model, tmp_path, chunk_reads):
    store = write_zarr(tmp_path / "scan.zarr", noisy((8, 32, 256)), (8, 32, 32))
    mask = np.zeros((8, 32, 256), bool)
    mask[..., :8] = True
    result = volseg.segment(store, model, mask=mask, block=32)
    chunk_reads.clear()  # The check of the model's scale has read some.
    labels = result.label.values
    assert ((labels > 0) == mask).all() and len(chunk_reads) <= 2


def test_tasks_hold_blas_to_one_thread():
    from threadpoolctl import threadpool_info

    def threads(block):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with open_runner() as threaded:
        assert list(Pass("look", {}, threads).map(threaded, [()])) == [{1}]


def test_overlapping_tasks_keep_the_blas_limit_and_the_last_one_lifts_it():
    from threadpoolctl import threadpool_info, threadpool_limits

    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = runner.single_threaded_blas(), runner.single_threaded_blas()
    with threadpool_limits(3, "blas"):
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert 1 in threads()
        assert threads() == {3}


def test_a_block_that_was_read_is_freed_without_the_garbage_collector(long_job):
    source = Inputs.open(long_job.path).images[0].source
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(10):
            size = source.read(tuple(slice(0, length) for length in source.chunks)).nbytes
        assert tracemalloc.get_traced_memory()[0] < 2 * size
    finally:
        tracemalloc.stop()
        gc.enable()
