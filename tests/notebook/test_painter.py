"""The widget's side in the kernel, given the messages that its page sends."""

import io

import numpy as np
import pytest
import zarr
from painting import grains, twins
from PIL import Image
from support import labels_at

import volseg
from volseg import InputError
from volseg.io.volume import FileSource


def tell(painter, action, plane=(0, 0), spans=((0, 512), (0, 512)), scale=1, **details):
    """The pictures that come back, as arrays of palette indices or levels."""
    pictures = {}

    def receive(message, buffers=()):
        for name, png in zip(message.get("layers", ()), buffers, strict=True):
            pictures[name] = np.asarray(Image.open(io.BytesIO(png))) if png else None

    painter.send = receive
    view = {"plane": list(plane), "spans": list(spans), "scale": scale}
    painter._handle(
        painter, {"action": action, "id": 1, "view": view, "plane": plane, **details}, []
    )
    return pictures


@pytest.mark.parametrize("scene", [lambda: grains((40, 70, 90)), twins])
def test_the_preview_is_the_full_result(scene):
    image, _, strokes = scene()
    plane = 17 * (strokes.ndim == 3)
    mask = np.indices(strokes.shape).sum(0) > 40
    painter, view = volseg.paint(image, strokes, mask=mask), {"spans": [(11, 60), (20.5, 75)]}
    tell(painter, "overlay", (0, plane), **view)
    line = {"points": [(30, 5), (40, 50)], "radius": 1.5, "label": 1}  # It starts out of view.
    preview = tell(painter, "stroke", (0, plane), **view, **line)
    after = painter._session.strokes.read(np.s_[0:1, 0:40, 0 : mask.shape[-2], 0 : mask.shape[-1]])
    after = after[0, 0, : 40 if plane else 1].reshape(strokes.shape)
    full = volseg.segment(image, scribbles=after, mask=mask).label.values
    assert (after != strokes).sum() > 100
    assert np.array_equal(preview["labels"], (full[plane] if plane else full)[11:60, 20:75])
    assert np.array_equal(painter.result().label, full)


def test_undo_erase_and_too_few_classes():
    painter = volseg.paint(twins()[0], classes={3: "leaf", 9: "berry"})
    assert tell(painter, "undo")["labels"] is None
    tell(painter, "stroke", points=[(7, 10), (7, 150)], radius=2, label=3)
    assert painter.status == "Paint at least two classes."
    both = tell(painter, "stroke", points=[(48, 40)], radius=6, label=9)
    assert both["labels"][48, 30] == 2 and painter.model.names == ("leaf", "berry")
    assert tell(painter, "stroke", points=[(48, 40)], radius=9, label=0)["labels"] is None
    with pytest.raises(InputError, match="only one class"):
        painter.result()
    assert np.array_equal(tell(painter, "undo")["labels"], both["labels"])


def test_a_terabyte_is_painted_without_being_read(tmp_path, monkeypatch):
    shape, voxels, read = (4096, 16384, 16384), [], FileSource.read
    store = zarr.create_array(tmp_path / "vast.zarr", shape=shape, chunks=(32, 64, 64), dtype="u1")
    store[:32, :64, :64] = 1

    def counted(source, region):
        found = read(source, region)
        voxels.append(found.size)
        return found + np.uint8(np.arange(region[3].start, region[3].stop) // 40 % 2)

    monkeypatch.setattr(FileSource, "read", counted)
    painter, view = volseg.paint(tmp_path / "vast.zarr"), ((0, 3000), [(9000, 9100), (8000, 8160)])
    for label, x in ((1, 8020), (2, 8060)):
        line = [(9010, x), (9090, x)]
        labels = tell(painter, "stroke", *view, points=line, radius=8, label=label)["labels"]
    assert labels[50, [100, 140]].tolist() == [1, 2]
    assert sum(voxels) < 10**8
    painter.save_scribbles(tmp_path / "strokes.json")
    assert (tmp_path / "strokes.json").stat().st_size < 20_000


def test_a_wide_view_reads_a_coarser_level_and_shows_thin_strokes(tmp_path):
    image = np.tile(grains((300, 300))[0], (5, 5))
    volseg.save(image, tmp_path / "slide.zarr", pyramid=True)
    painter, view = volseg.paint(tmp_path / "slide.zarr"), {"spans": [(0, 1500)] * 2, "scale": 4}
    for label in (1, 2):
        tell(
            painter,
            "stroke",
            points=[(label * 101, 0), (label * 101, 900)],
            radius=0.5,
            label=label,
        )
    pictures = tell(painter, "look", **view)
    means = image.reshape(750, 2, 750, 2).mean((1, 3))[1::2, 1::2]
    assert np.corrcoef(pictures["image"].ravel(), means.ravel())[0, 1] > 0.99
    assert pictures["strokes"][:, 100].nonzero()[0].tolist() == [25, 50]
    assert tell(painter, "overlay", **view)["labels"].shape == (1024, 1024)
    assert "Zoom in" in painter.status


def test_running_uses_the_client_and_replaces_nothing_unasked(tmp_path, client):
    from distributed import get_task_stream

    image, _, strokes = grains()
    painter, path = volseg.paint(image, strokes), tmp_path / "labels.zarr"
    with get_task_stream(client) as stream:
        painter.run(path).result()
    assert any("segment" in str(task["key"]) for task in stream.data)
    assert np.array_equal(labels_at(path), painter.result().label)
    assert isinstance(painter.run(path).exception(), InputError)
    assert "already exists" in painter.notice
    tell(painter, "save", path=str(path), overwrite=False)
    assert "already exists" in painter.notice
