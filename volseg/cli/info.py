"""volseg info"""

import json
from typing import Annotated, Any

from cyclopts import Parameter

from volseg.cli import options
from volseg.cli.messages import with_options
from volseg.errors import Note


def info(
    path: str,
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    reading: options.Reading = options.READING,
) -> None:
    """Describe an image, or a result and whether it is finished.

    Parameters
    ----------
    path
        An image or a result.
    as_json
        Print one JSON object.
    """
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
        print(json.dumps(facts, default=str))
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
    print(tables.aligned(rows, left=2), *map(with_options, notes), sep="\n")
    if record and record.get("classes") and "counts" in record:
        whole = Grid.from_dict(record["grid"])
        if whole.shape != grid.shape:
            print("Of the whole result, at full resolution:")
        print(tables.volume_table(record, whole))
