"""volseg info"""

import json
from typing import Annotated, Any

from cyclopts import Parameter

from volseg.cli import options
from volseg.cli.messages import complain, with_options
from volseg.errors import InputError, Note


def info(
    paths: Annotated[list[str], Parameter(name="PATH")],
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    each: bool = False,
    reading: options.Reading = options.READS.reading,
) -> int:
    """Describe an image, or a result and whether it is finished.

    Parameters
    ----------
    paths
        An image or a result. With --each, several.
    as_json
        Print one JSON object a line.
    each
        Describe the paths one by one, and go on past any that cannot be read.
    """
    if not each:
        if len(paths) > 1:
            raise InputError("Give one path, or add --each to describe several.")
        _describe(paths[0], reading, as_json, named=False)
        return 0
    from volseg.cli.cohort import expanded

    status = 0
    for path in expanded(paths):
        try:
            _describe(path, reading, as_json, named=True)
        except InputError as error:
            complain(f"Error: {error}")
            status = 2
    return status


def _describe(path: str, reading: options.Reading, as_json: bool, named: bool) -> None:
    from volseg.apps.segment.summary import describe_spacing
    from volseg.cli import tables
    from volseg.core.grid import Grid
    from volseg.core.units import format_shape
    from volseg.io.opening import open_uncropped
    from volseg.io.output.destination import manifest_at, unfinished_record
    from volseg.io.paths import is_url, local_path

    place = local_path(path)
    record = None if is_url(path) else unfinished_record(place) or manifest_at(place)
    notes: tuple[Note, ...] = ()
    if record:
        grid = Grid.from_dict(record["grid"])
        _, dtype, channels = record["request"]["outputs"][0]
        dims = grid.dims_with(channels > 1)
        kind = "folder of results" if record["complete"] else "unfinished output"
    else:
        selection = reading.selection()
        volume = selection.crop(open_uncropped(path, selection))
        assert volume.stored is not None
        grid, dims, notes = volume.grid, volume.grid.dims, volume.notes
        dtype, channels = volume.source.dtype.name, volume.source.channels
        record, kind = volume.stored.record, volume.stored.format
    facts: dict[str, Any] = {
        "format": kind,
        "shape": grid.lengths(dims, channels),
        "dims": list(dims),
        "dtype": dtype,
        "spacing": grid.spacing,
        "unit": grid.unit,
    }
    if grid.assumed_spacing:
        facts["assumed_spacing"] = list(grid.assumed_spacing)
    if grid.channel_names:
        facts["channels"] = grid.channel_names
    if grid.world:
        facts["affine"] = grid.affine.tolist()
    if record:
        facts |= {
            key: record[key] for key in ("complete", "classes", "counts", "model") if key in record
        }
    if as_json:
        print(json.dumps({"path": path, **facts} if named else facts, default=str))
        return
    rows = [
        ("Format", kind),
        ("Shape", f"{format_shape(facts['shape'])} ({', '.join(dims)})"),
        ("Values", dtype),
        ("Voxels", describe_spacing(grid)),
    ]
    if grid.channel_names:
        rows.append(("Channels", ", ".join(map(str, grid.channel_names))))
    if record:
        rows.append(
            (
                "Complete",
                "yes" if record["complete"] else "no: run the same command again to resume",
            )
        )
    if named:
        print(f"\n{path}")
    print(tables.aligned(rows, left=2), *map(with_options, notes), sep="\n")
    if record and record.get("classes") and "counts" in record:
        whole = Grid.from_dict(record["grid"])
        if whole.shape != grid.shape:
            print("Of the whole result, at full resolution:")
        print(tables.volume_table(record, whole))
