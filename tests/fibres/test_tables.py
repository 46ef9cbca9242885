import numpy as np
import pytest

import volseg
from volseg.apps.fibres.atoms import Atoms
from volseg.apps.fibres.response import Response
from volseg.apps.fibres.sphere import even_axes
from volseg.apps.fibres.tables import Tables
from volseg.core.grid import Grid

GRID = Grid("zyx", (1, 4, 4, 4))
B = np.r_[60.0, [995, 1000, 1005] * 5]
VECTORS = np.vstack([[np.nan] * 3, even_axes(15)])


def read(*tables, volumes=16, **options):
    return Tables(*tables, **options).read(volumes, GRID, "scan.nii")


def text(rows, between=" ", end="\n"):
    return "".join(between.join(f"{value:.6f}" for value in row) + end for row in rows)


@pytest.mark.parametrize(
    "write",
    [
        text,
        lambda rows: text(rows.T),
        lambda rows: text(rows, "\t", "\r\n") + "\r\n",
        lambda rows: "\ufeff" + text(rows.T, ","),
        lambda rows: text(rows.T, ";").replace(".", ","),
        lambda rows: "# command_history: mrinfo\n" + text(rows, ", "),
        lambda rows: "Exported table\n" + text(rows),
    ],
)
def test_tables_are_read_as_people_save_them(tmp_path, write):
    for name, rows in (("bval", B[:, None]), ("bvec", VECTORS), ("grad", np.c_[VECTORS, B])):
        (tmp_path / name).write_bytes(write(rows).encode())
    for found in (read(tmp_path / "bval", tmp_path / "bvec"), read(grad=tmp_path / "grad")):
        np.testing.assert_array_equal(found.b, [0, *B[1:]])
        np.testing.assert_allclose(found.directions, np.nan_to_num(VECTORS), atol=1e-5)
        assert len(found.shells) == 1


def test_whole_numbers_between_commas_are_not_decimals(tmp_path):
    (tmp_path / "bval").write_text(",".join(f"{b:.0f}" for b in B))
    np.testing.assert_array_equal(read(tmp_path / "bval", VECTORS).b[1:], B[1:])


def test_short_vectors_scale_b():
    lengths = np.r_[1, [1] * 12, [0.5] * 3]
    with pytest.warns(volseg.InputWarning, match="squared length"):
        found = read(B, VECTORS * lengths[:, None])
    np.testing.assert_allclose(found.b[1:], (B * lengths**2)[1:])


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("b", "vectors", "message"),
    [
        (B[1:], VECTORS, "15 b-values, but scan.nii has 16"),
        (VECTORS, B, "meant for `bvec=`"),
        (changed(B, 0, 300), changed(VECTORS, 0, (1, 0, 0)), "no b = 0 volume"),
        (B / 1000, VECTORS, "in s/mm²"),
        (changed(B, 3, -5), VECTORS, "volume 3"),
        (B, changed(VECTORS, 7, 0), "volume 7 .* no direction"),
        (B, changed(VECTORS, slice(9, None), -VECTORS[1:8]), "8 distinct"),
        (B, [(np.cos(a), np.sin(a), 0) for a in np.arange(16) / 6], "in a plane"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(b, vectors, message):
    with pytest.raises(volseg.InputError, match=message):
        read(b, vectors)


@pytest.mark.parametrize("names", [("a.1.bval", "a.1.bvec"), ("bvals", "bvecs"), ("a.1.b",)])
def test_tables_are_found_by_name(tmp_path, names):
    with pytest.raises(volseg.InputError, match="no bval or bvec file"):
        Tables().found_beside(tmp_path / "a.1.nii.gz")
    for name in names:
        (tmp_path / name).touch()
    assert Tables().found_beside(tmp_path / "a.1.nii.gz").paths == [tmp_path / n for n in names]


@pytest.mark.filterwarnings("ignore:.*has b first")
@pytest.mark.parametrize(
    ("name", "volumes"), [("hcp_3t", 288), ("ds000117", 65), ("55dir_grad", 56), ("dsi", 515)]
)
def test_a_fibre_is_found_with_every_public_table(data, name, volumes):
    folder = data / "dwi" / "tables"
    tables = {"bval": folder / f"{name}.bval", "bvec": folder / f"{name}.bvec"}
    tables = {"grad": folder / "dsi515_b_table.txt"} if name == "dsi" else tables
    atoms = Atoms(read(**tables, volumes=volumes), Response((0,), (1.7e-3,), (0.3e-3,)))
    noise = np.random.default_rng(0).normal(0, 0.04, (2, 5, 5, 5, volumes))
    result = volseg.fibres(np.hypot(atoms.solve.columns[:, 40] + noise[0], noise[1]), **tables)
    assert result.attrs["noise"] == pytest.approx(0.04, rel=0.15)
    assert (result["count"] == 1).all()
    assert np.abs(result.peaks.values[..., :3] @ atoms.axes[40]).min() > 0.85
