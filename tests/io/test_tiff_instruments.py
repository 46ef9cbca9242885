"""TIFFs as microscopes and scanners write them."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import noisy

import volseg

VALUES = noisy((6, 32, 40))
OME = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_an_lsm_past_4_gb_has_its_own_planes_and_voxel_size(compression):
    header = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    header["MagicNumber"], header["StructureSize"] = 0x0400494C, header.nbytes
    header["DimensionChannels"] = header["DimensionTime"] = 1
    for axis, length, size in zip("ZYX", VALUES.shape, (3e-6, 5e-7, 25e-8), strict=True):
        header[f"Dimension{axis}"], header[f"VoxelSize{axis}"] = length, size
    tags = [(34412, "B", header.nbytes, header.tobytes(), True)]
    with tifffile.TiffWriter("a.lsm") as file:
        for plane in VALUES:
            file.write(plane, compression=compression, metadata=None, extratags=tags)
            file.write(np.zeros((4, 4), "u1"), subfiletype=1, metadata=None)
            tags = []
    # The last plane moves to just past 4 GB, in a sparse file, and its offset wraps to the first's.
    with tifffile.TiffFile("a.lsm", mode="r+", is_lsm=False) as file:
        first, last, handle = file.pages[0], file.pages[-2], file.filehandle
        handle.seek(last.dataoffsets[0])
        strip = handle.read(last.databytecounts[0])
        last.tags["StripOffsets"].overwrite(first.dataoffsets)
        handle.seek(2**32 + first.dataoffsets[0])
        handle.write(strip + bytes(2**16))
    image = volseg.open("a.lsm")
    np.testing.assert_array_equal(image, VALUES)
    assert ([image[d].step for d in "zyx"], image.z.units) == ([3, 0.5, 0.25], "micrometer")


@pytest.mark.parametrize(
    ("tag", "kind", "text", "size"),
    [
        (34682, "s", "[Scan]\r\nPixelWidth=2.5e-008\r\nPixelHeight=2.5e-008\r\n", 0.025),
        (34682, "s", "[User]\r\nUser=someone\r\n", None),
        (34118, "s", "0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 750.0 pm\r\n", 0.00075),
        (34118, "s", "0\r\nAP_WIDTH\r\nWidth = 2.000 mm\r\n", 50),
        (50431, "B", "\x01\x00PixelSizeX=125.0e-9\nPixelSizeY=125.0e-9\n", 0.125),
    ],
)
def test_an_sem_s_pixel_size_comes_from_its_own_tag(tag, kind, text, size):
    tags = [(tag, kind, len(text) * (kind == "B"), text.encode(), True)]
    tifffile.imwrite("a.tif", VALUES[0], resolution=(768, 768), metadata=None, extratags=tags)
    expected = {"step": size, "units": "micrometer"} if size else {"step": 1}
    assert volseg.open("a.tif").x.attrs == expected


@pytest.mark.parametrize(
    ("options", "attributes"),
    [
        ({"resolution": (256, 256)}, {"step": 1}),
        ({"resolution": (118.11, 118.11), "resolutionunit": "centimeter"}, {"step": 1}),
        ({"resolution": (64, 64), "imagej": True, "metadata": {"unit": "inch"}}, {"step": 1}),
        ({"resolution": (2500, 2500)}, {"step": 0.0004, "units": "inch"}),
    ],
)
def test_a_print_resolution_is_no_pixel_size_but_a_scanner_s_is(cli, options, attributes):
    tifffile.imwrite("a.tif", VALUES[0], **options)
    assert volseg.open("a.tif").x.attrs == attributes
    assert ("print setting" in cli("info", "a.tif").out) == ("units" not in attributes)


def test_a_slide_s_levels_have_their_pixel_sizes():
    slide = np.moveaxis(VALUES[:3].astype(np.uint8), 0, 2)
    options = {
        "description": "Aperio Image Library\n40x32|AppMag = 40|MPP = 0.25",
        "metadata": None,
    }
    with tifffile.TiffWriter("a.svs") as file:
        file.write(slide, tile=(16, 16), **options)
        file.write(slide[::8, ::8], **options)
        file.write(slide[::2, ::2], tile=(16, 16), **options)
    for level, step in enumerate((0.25, 0.5)):
        assert volseg.open("a.svs", level=level).y.attrs == {"step": step, "units": "micrometer"}


def test_picometres_are_converted_and_written(cli):
    sizes = {"X": (400, "pm"), "Y": (4, "Å"), "Z": (0.002, "µm")}
    metadata = {f"PhysicalSize{axis}": size for axis, (size, _) in sizes.items()}
    metadata |= {f"PhysicalSize{axis}Unit": unit for axis, (_, unit) in sizes.items()}
    tifffile.imwrite("a.ome.tif", VALUES, metadata=metadata | {"axes": "ZYX"})
    for name in ("b.tif", "c.zarr"):
        cli("convert", "a.ome.tif", "-o", name)
        image = volseg.open(name)
        assert ([image[d].step for d in "zyx"], image.z.units) == ([2000, 400, 400], "picometer")


def micro_manager(path, planes):
    """Planes by (time, position), of an acquisition of three times at two positions."""
    summary = {"MicroManagerVersion": "2.0", "Frames": 3, "Positions": 2, "PixelSize_um": 0.65}
    text = json.dumps(summary).encode().ljust(200)
    with Path(path).open("wb") as file:
        file.write(b"II*\0" + bytes(28) + struct.pack("<2I", 2355492, len(text)) + text)
        index, pointer = [], 4
        for (time, position), plane in planes.items():
            at = file.tell()
            # Its pages have 13 tags, so the pixels always start 162 bytes on.
            tags = {256: 40, 257: 32, 258: 16, 259: 1, 262: 1, 273: at + 162, 277: 1, 278: 32}
            tags |= {279: plane.nbytes, 284: 1, 296: 1, 339: 1}
            file.write(struct.pack("<H", 13))
            file.writelines(struct.pack("<2H2I", code, 4, 1, tags[code]) for code in tags)
            file.write(struct.pack("<2H3I", 51123, 2, len(text), 40, 0) + plane.tobytes())
            file.seek(pointer)
            file.write(struct.pack("<I", at))
            file.seek(0, 2)
            index, pointer = [*index, struct.pack("<5I", 0, 0, time, position, at)], at + 158
        at = file.tell()
        file.write(struct.pack("<2I", 3453623, len(index)) + b"".join(index))
        file.seek(8)
        file.write(struct.pack("<2I", 54773648, at))


def test_micro_manager_s_positions_are_separate_images(refused, tmp_path):
    movies = VALUES.reshape(2, 3, 32, 40)
    planes = {(time, at): movies[at, time] for time in range(3) for at in range(2)}
    micro_manager("one_MMStack.ome.tif", planes)
    (tmp_path / "run").mkdir()
    for at in range(2):
        own = {key: plane for key, plane in planes.items() if key[1] == at}
        micro_manager(f"run/run_MMStack_Pos{at}.ome.tif", own)
    for at, movie in enumerate(movies):
        for name in ("one_MMStack.ome.tif", "run"):
            assert "positions" in refused("info", name)
            np.testing.assert_array_equal(volseg.open(name, dataset=at), movie)
        image = volseg.open(f"run/run_MMStack_Pos{at}.ome.tif")
        assert (image.dims, image.x.step) == (tuple("tyx"), 0.65)
        np.testing.assert_array_equal(image, movie)


@pytest.mark.parametrize("master", ["z0_c0.ome.tif", "set.companion.ome"])
def test_any_part_of_a_many_file_ome_tiff_opens_it_all(refused, tmp_path, master):
    parts = {f"z{z}_c{c}.ome.tif": (z, c) for z in range(3) for c in range(2)}
    planes = "".join(
        f'<TiffData FirstZ="{z}" FirstC="{c}" IFD="0"><UUID FileName="{name}">urn:uuid:{name}'
        "</UUID></TiffData>"
        for name, (z, c) in parts.items()
    )
    whole = (
        f'{OME} UUID="urn:uuid:{master}"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" '
        'SizeX="40" SizeY="32" SizeZ="3" SizeC="2" SizeT="1" Type="uint16" PhysicalSizeZ="4" '
        f'PhysicalSizeX="2" PhysicalSizeY="2">{planes}</Pixels></Image></OME>'
    )
    values, folder = VALUES.reshape(2, 3, 32, 40), tmp_path / "set"
    folder.mkdir()
    (folder / master).write_text(whole)
    for name, (z, c) in parts.items():
        pointer = f'{OME} UUID="urn:uuid:{name}"><BinaryOnly MetadataFile="{master}"/></OME>'
        text = whole if name == master else pointer
        tifffile.imwrite(folder / name, values[c, z], description=text, ome=False, metadata=None)
    for name in (*parts, "", "*.tif"):
        image = volseg.open(folder / name)
        np.testing.assert_array_equal(image, values, name)
        assert (image.z.step, image.x.step) == (4, 2)
    np.testing.assert_array_equal(volseg.open(folder / "*_c0.ome.tif"), values[0])
    (folder / "z1_c1.ome.tif").unlink()
    assert "missing" in refused("info", "set/z2_c0.ome.tif")
    (folder / master).unlink()
    assert master in refused("info", "set/z2_c0.ome.tif")
