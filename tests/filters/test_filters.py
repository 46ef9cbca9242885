import dataclasses

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from volseg import InputError
from volseg.apps.denoise.patches import PatchDenoiser
from volseg.apps.fibres.neighbours import faces
from volseg.apps.scribbles.texture import Scales
from volseg.filters.adaptive import Bilateral, Structure, Trilateral
from volseg.filters.base import Surroundings, Voxel
from volseg.filters.membrane import Diffusion, Membrane
from volseg.filters.path import Path
from volseg.filters.spec import as_filter
from volseg.filters.windows import Ball, Box, Gaussian

TILTED = np.array([[1.0, 0.3, -0.2], [0.3, 0.8, 0.5], [-0.2, 0.5, 1.5]])
EVERY = [
    Box((1, 2, 3)),
    Box(1, centre=False),
    Ball(2.3),
    Ball(2, centre=False),
    Gaussian((0.5, 1, 1.3)),
    Gaussian(covariance=TILTED),
    Diffusion(0.7),
    Membrane((0.1, 0.3, 0.5)),
    Structure(1.2, 0.8, 0.6),
    Bilateral(1.2, 1.5),
    Bilateral(1.2, guide="likelihood"),
    Bilateral(1.2, 0.3, guide="layer", radius=2),
    Trilateral(1.2, 1.5, 0.4),
    Path(2, 1.5, 3),
    (Trilateral(0.5, 2) + Membrane(0.02)) * 2,
]


def scene(shape, masked, seed=0):
    random = np.random.default_rng(seed)
    inside = random.random(shape) < 0.8 if masked else np.ones(shape, bool)
    layers = (random.normal(-2, 1, (3, *shape)) * inside).astype(np.float32)
    image = np.where(inside, random.normal(0, 1, (2, *shape)), np.nan)
    return layers, Surroundings(inside, image=image)


def twin(chosen, layers, around):
    inside, image, likelihood = around.inside, around.image, naive.softmax(layers.astype(float))

    def mean(radius, weight, layers=layers):
        return naive.window_mean(layers, inside, radius, weight)

    def bilateral(guide, radius=3, layers=layers):
        return mean(
            radius,
            lambda r, s, o: naive.gaussian_weight(o, 1.2) * naive.guide_weight(guide, r, s),
            layers,
        )

    def structure():
        tensor = naive.structure_tensor(image / 0.8, inside, 0.6)
        return mean(
            3,
            lambda r, s, o: (
                naive.gaussian_weight(o, 1.2) * np.exp(-(o @ tensor[:, :, *r] * o).sum(1) / 2)
            ),
        )

    twins = [
        lambda: mean((1, 2, 3), lambda r, s, o: 1),
        lambda: mean(1, lambda r, s, o: o.any(1)),
        lambda: mean(2, lambda r, s, o: (o**2).sum(1) <= 2.3**2),
        lambda: mean(2, lambda r, s, o: o.any(1) & ((o**2).sum(1) <= 4)),
        lambda: mean((2, 3, 4), lambda r, s, o: np.exp(-((o / (0.5, 1, 1.3)) ** 2).sum(1) / 2)),
        lambda: mean(
            (3, 3, 4), lambda r, s, o: np.exp(-(o @ np.linalg.inv(TILTED) * o).sum(1) / 2)
        ),
        lambda: naive.diffusion(layers, inside, [0.7] * 3),
        lambda: naive.membrane(layers, inside, (0.1, 0.3, 0.5)),
        structure,
        lambda: bilateral(image / 1.5),
        lambda: bilateral(likelihood / 0.5),
        lambda: [bilateral(likelihood[[k]] / 0.3, 2, layers[[k]])[0] for k in range(3)],
        lambda: bilateral(np.concatenate([image / 1.5, likelihood / 0.4])),
        lambda: naive.path(layers, inside, image, 2, 1.5, 3),
    ]
    return twins[EVERY.index(chosen)]()


@pytest.mark.parametrize("chosen", EVERY[:-1], ids=str)
@pytest.mark.parametrize(
    ("shape", "masked"),
    [((5, 8, 9), False), ((5, 8, 9), True), ((1, 2, 37), False), ((3, 1, 1), False)],
)
def test_a_filter_equals_its_naive_twin(chosen, shape, masked):
    layers, around = scene(shape, masked)
    tolerance = 5e-3 if isinstance(chosen, Membrane | Diffusion) else 1e-4
    np.testing.assert_allclose(
        chosen.apply(layers, around), twin(chosen, layers, around), atol=tolerance
    )


@pytest.mark.parametrize("chosen", EVERY, ids=str)
@given(corner=st.tuples(st.integers(0, 22), st.integers(0, 26), st.integers(0, 36)))
def test_a_block_with_its_halo_gives_the_bits_of_the_whole(chosen, corner):
    layers, around = scene((24, 28, 40), masked=False)
    around.inside[:5, :6, :9] = False  # so that some blocks have a mask and some have none
    layers *= around.inside
    wanted = tuple(slice(at, at + n) for at, n in zip(corner, (2, 2, 4), strict=True))
    halo = chosen.checked_halo(around.voxel)
    wide = tuple(slice(max(w.start - h, 0), w.stop + h) for w, h in zip(wanted, halo, strict=True))
    keep = [slice(w.start - v.start, w.stop - v.start) for w, v in zip(wanted, wide, strict=True)]
    part = Surroundings(around.inside[wide], image=around.image[:, *wide])
    found = chosen.apply(layers[:, *wide].copy(), part)[:, *keep]
    np.testing.assert_array_equal(found, chosen.apply(layers, around)[:, *wanted])


@pytest.mark.parametrize("stiffness", [0.1, 1, 20, 100])
@pytest.mark.parametrize("tolerance", [1e-2, 1e-3, 1e-4])
@pytest.mark.parametrize("shape", [(1, 40, 45), (9, 11, 14)])
def test_the_membrane_meets_its_tolerance_with_a_mask_and_clamps(stiffness, tolerance, shape):
    layers, around = scene(shape, masked=True)
    layers += np.linspace(0, 9, shape[2], dtype=np.float32) * around.inside
    voxel = Voxel(linked=(shape[0] > 1, True, True))
    for clamped in (None, np.random.default_rng(1).random(shape) < 0.02):
        exact = naive.membrane(layers, around.inside, [stiffness] * 3, clamped)
        found = Membrane(stiffness, tolerance=tolerance).apply(
            layers, dataclasses.replace(around, voxel=voxel, clamped=clamped)
        )
        assert np.linalg.norm(found - exact) <= tolerance * np.linalg.norm(layers - exact)
    np.testing.assert_array_equal(found[:, clamped], layers[:, clamped])


@pytest.mark.parametrize("time", [1e-5, 0.02, 0.1, 3, 40])
def test_diffusion_meets_its_tolerance(time):
    layers, around = scene((7, 9, 11), masked=True)
    error = Diffusion(time).apply(layers, around) - naive.diffusion(
        layers, around.inside, [time] * 3
    )
    assert np.sqrt(np.mean(error**2)) <= 1e-3 * layers.std()


def test_a_physical_size_gives_each_axis_its_own_halo():
    voxel = Voxel((2000.0, 500.0, 250.0), "micrometer")
    assert Gaussian("1mm").halo(voxel) == (2, 6, 12)
    assert as_filter("box:2x1x1mm").halo(voxel) == (1, 2, 4)
    assert Membrane("1mm").links(voxel).tolist() == [0.25, 4, 16]
    with pytest.raises(InputError, match="no unit"):
        Gaussian("1mm").halo(Voxel())
    with pytest.raises(InputError, match="limit"):
        Membrane(1e9).checked_halo(Voxel())


@pytest.mark.parametrize("chosen", [*EVERY, Gaussian("2µm"), Bilateral(1, 1e20)], ids=str)
def test_a_filter_s_text_makes_it_again(chosen):
    assert as_filter(str(chosen)) == chosen


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" Gaussian : 2 mm ", Gaussian("2mm")),
        ("gaussian:sigma=1.5px", Gaussian(1.5)),
        ("membrane", Membrane(20)),
        ("box:2, center=no", Box(2, centre=False)),
        ("bilateral:3,1e+2", Bilateral(3, 100)),
        ("(box:1 + ball:2) * 2 + path", Box(1) + Ball(2) + Box(1) + Ball(2) + Path()),
    ],
)
def test_a_spec_is_read_as_people_type_it(text, expected):
    assert as_filter(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("", "median:3", "gaussian:1,5", "gaussian:-1", "gaussian:2kg", "gaussian:nan", "box:1*"),
        *("box:1*0", "(box:1", "box:1)", "box:1+", "bilateral:1,0", "bilateral:guide=x", "box:yes"),
        *("gaussian:covariance=1x2x2x1", "membrane:1,tolerance=0", "box:1x1x1x1", "box:centre=3"),
    ],
)
def test_a_spec_that_makes_no_filter_is_refused(text):
    with pytest.raises(InputError, match="Cannot read the filter"):
        as_filter(text)


@pytest.mark.parametrize(("thickness", "weight"), [(1, 1), (2, 0.25), (5, 0.04), (5.1, 0)])
def test_slices_are_neighbours_up_to_five_times_the_finest_spacing(thickness, weight):
    spacing = (0.3 * thickness, 0.3, 0.3)
    assert Voxel(spacing).weights == (weight, 1, 1)
    assert bool(Scales.of(Voxel(spacing)).aspect[0]) == bool(weight)
    assert bool(PatchDenoiser.of((9, 9, 9), Voxel(spacing).weights).halo[0]) == bool(weight)
    assert faces(np.diag(spacing))[:, 0].any() == bool(weight)
