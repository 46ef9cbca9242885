"""Whatever the shape, values and settings, a fit gives a whole model or a clear error."""

import warnings

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import volseg

SHAPES = (1, 1, 7), (1, 2, 2), (1, 40, 1), (9, 1, 1), (2, 3, 3), (1, 20, 31), (5, 12, 9), (2, 40, 2)
VALUES = {
    "noise": lambda x: x,
    "few": lambda x: x.round().astype("i1"),
    "flags": lambda x: x > 0.5,
    "sparse": lambda x: np.maximum(x - 1, 0),
    "tiny": lambda x: (x * 1e-20).astype("f4"),
    "offset": lambda x: (x * 10).astype("i8") + 10**12,
    "wild": lambda x: np.exp(12 * x),
    "holes": lambda x: np.where(x > 0.3, np.nan, x),
    "twice": lambda x: np.array([x, x]),
    "dead channel": lambda x: np.array([0 * x, x]),
    "colour": lambda x: (128 + 40 * np.array([x, -x, x * x]).clip(-3, 3)).astype("u1"),
}
SETTINGS = [
    {},
    {"covariance": "free"},
    {"bias": True},
    {"bias": "edges"},
    {"method": "msl", "family": "histogram"},
    {"method": "gmm", "family": "student"},
    {"method": "bf-gmm"},
    {"every_voxel": True},
    {"sweeps": 0},
]


@settings(max_examples=40)
@given(
    st.sampled_from(SHAPES),
    st.sampled_from(sorted(VALUES)),
    st.sampled_from([2, 3, 6, "auto"]),
    st.sampled_from(SETTINGS),
    st.integers(0, 9),
)
def test_any_small_image(shape, kind, classes, options, seed):
    image = VALUES[kind](np.random.default_rng(seed).standard_normal(shape))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", volseg.InputWarning)
        warnings.simplefilter("error", RuntimeWarning)
        try:
            model = volseg.fit(image, classes, axes="czyx"[-image.ndim :], **options)
        except volseg.InputError as error:
            assert any(
                cause in str(error) for cause in ("distinct", "constant", "no finite", "too few")
            )
            return
        model = volseg.Model.from_json(model.to_json())
        result = volseg.segment(image, model, axes="czyx"[-image.ndim :], outputs="probability")
        finite = np.isfinite(image).reshape(-1, *shape).all(0)
        np.testing.assert_allclose(result.probability.sum("c"), finite, atol=1e-5)
