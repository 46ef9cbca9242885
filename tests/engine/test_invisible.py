"""Blocks, chunks, workers and schedulers never change a result."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noisy, write_zarr

import volseg
from volseg.io.output import shards

OUTPUTS = "label", "probability"
shapes = st.tuples(st.integers(1, 20), st.integers(2, 24), st.integers(2, 70))
blocks = st.tuples(st.integers(3, 12), st.integers(4, 17), st.integers(9, 40))


@pytest.fixture(scope="module")
def model():
    return volseg.fit(noisy(), 3)


def scene(shape, seed):
    random = np.random.default_rng(seed)
    image = noisy((20, 24, 70), seed=seed)[tuple(map(slice, shape))].astype(np.float32)
    image[random.random(shape) < 0.02] = np.nan
    mask = random.random(shape) < 0.9
    mask.flat[0] = True
    return image, mask if seed % 2 else None


def assert_same_everywhere(model, folder, shape, block, seed, workers):
    image, mask = scene(shape, seed)
    options = {"mask": mask, "outputs": OUTPUTS, "axes": "zyx"}
    whole = volseg.segment(image, model, block=shape, **options).compute(scheduler="sync")
    store = write_zarr(folder / "in.zarr", image, block[::-1])
    for index, source in enumerate([image, da.from_array(image, block[::-1]), store]):
        result = volseg.segment(source, model, block=block, **options)
        xr.testing.assert_equal(result.compute(), whole)
        output = folder / f"{index}.zarr"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(shards, "CHUNK_BYTES", 2**14)
            volseg.save(result, output, workers=workers, precision="float32")
        np.testing.assert_array_equal(xr.open_zarr(output).label, whole.label)
        stored = xr.open_zarr(output, group="probability")
        np.testing.assert_array_equal(stored.probability, whole.probability)


@settings(max_examples=12)
@given(shape=shapes, block=blocks, seed=st.integers(0, 99), workers=st.integers(1, 3))
def test_threads_give_the_bits_of_one_block(model, tmp_path_factory, shape, block, seed, workers):
    assert_same_everywhere(model, tmp_path_factory.mktemp("run"), shape, block, seed, workers)


@settings(max_examples=4)
@given(shape=shapes, block=blocks, seed=st.integers(0, 99))
def test_processes_give_the_bits_of_one_block(model, client, tmp_path_factory, shape, block, seed):
    assert_same_everywhere(model, tmp_path_factory.mktemp("run"), shape, block, seed, None)


@pytest.mark.parametrize("shape", [(17, 17, 33), (2, 33, 17)])
def test_a_last_block_of_one_voxel_and_an_axis_shorter_than_the_halo(model, tmp_path, shape):
    image = noisy(shape)
    whole = volseg.segment(image, model).label.values
    np.testing.assert_array_equal(volseg.segment(da.from_array(image, 16), model).label, whole)


@pytest.mark.parametrize("every_voxel", [False, True])
def test_one_seed_gives_one_model(client, tmp_path, every_voxel, monkeypatch):
    monkeypatch.setattr("volseg.engine.sample.SAMPLE_VALUES", 2**17)
    image = noisy((40, 70, 90))
    sources = image, da.from_array(image, 37), write_zarr(tmp_path / "a.zarr", image, (7, 33, 50))
    models = {volseg.fit(source, 3, every_voxel=every_voxel) for source in sources}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distributed.default_client", lambda: None)
        models |= {volseg.fit(image, 3, every_voxel=every_voxel, workers=n) for n in (1, 3)}
    assert len(models) == 1


def test_a_rewritten_input_gives_the_new_answer_on_the_same_client(client, model, tmp_path):
    for seed in (1, 2):
        store = write_zarr(tmp_path / "in.zarr", noisy(seed=seed), overwrite=True)
        kept = volseg.segment(store, model).label.persist()
        expected = volseg.segment(noisy(seed=seed), model).label.compute(scheduler="sync")
        np.testing.assert_array_equal(kept, expected)
