"""A model's settings and a result's volumes as rows of text, for the terminal and the report."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from volseg.apps.segment.model import Model
from volseg.core.grid import Grid, pick
from volseg.core.units import format_shape, unit_symbol

SHOWN_CHANNELS = 4
Rows = list[list[str]]


def describe_spacing(grid: Grid) -> str:
    if not grid.calibrated:
        return "no voxel size"
    sizes = format_shape(list(grid.spacing.values()))
    return f"spacing {sizes} {unit_symbol(grid.unit) if grid.unit else '(no unit)'}{_assumed(grid)}"


def _assumed(grid: Grid) -> str:
    return f", {' and '.join(grid.assumed_spacing)} spacing assumed" if grid.assumed_spacing else ""


def volume_unit(grid: Grid) -> str:
    power = "³" if len(grid.spatial_dims) == 3 else "²"
    return (unit_symbol(grid.unit) if grid.unit else "unit") + power


def _numbers(values: Iterable[float], style: str = ".5g") -> str:
    texts = [f"{value:{style}}" for value in values]
    return ", ".join(texts[:SHOWN_CHANNELS]) + ", ..." * (len(texts) > SHOWN_CHANNELS)


def setting_rows(model: Model, grid: Grid) -> Rows:
    """A row that an option overrides is named as that option is."""
    method, dims = model.method, grid.spatial_dims

    def per_axis(values: tuple[float, ...]) -> str:
        return f"{_numbers(pick(dims, (0, *values), 0), 'z.2f')} along {', '.join(dims)}"

    rows: dict[str, Any] = {
        "method": method.name,
        "filter": method.filter,
        "family": model.family != "gaussian" and model.family,
        "noise": _numbers(model.noise, ".4g"),
        "covariance": "tied" if model.mixture.tied else "free",
        "correlation": per_axis(model.correlation),
        "blur": per_axis(model.blur) + " (voxels)",
        "bias": _bias(model),
        "padding": _padding(model),
        "thresholds": _numbers(model.thresholds),
        "preset": model.preset,
        "objects": model.brightness and "each has its own brightness; the mean is the dim ones'",
    }
    if model.degrees:
        rows["family"] = f"student, {model.degrees:g} degrees of freedom"
    if method.name == "bf-gmm":
        rows |= {"temperature": f"{method.temperature:g}", "steps": method.steps}
    if method.name == "auto" and model.sweeps:
        rows |= {"coupling": f"{model.sweeps.coupling:.3g}", "sweeps": str(model.sweeps.count)}
    elif method.sweeps:
        rows |= {"coupling": f"{method.coupling:.3g}", "sweeps": method.sweeps}
    if model.evidence:
        depths = ", ".join(f"{n}: {depth:.0%}" for n, depth in enumerate(model.evidence, 2))
        rows["classes"] = f"{model.classes}; the shallowest valley between classes, for {depths}"
    return [[name, str(value)] for name, value in rows.items() if value]


def _bias(model: Model) -> str:
    field = model.field
    if field is None:
        return ""
    sizes = field.frames, *field.shape
    places = np.ix_(*(np.linspace(0.15, 0.85, 9) * (length - 1) for length in sizes))
    low, high = np.quantile(field.at(places, 0), [0.05, 0.95])
    return f"{field.kind}, mostly from {low:.3g} to {high:.3g}" + ", and over time" * bool(
        field.drift
    )


def _padding(model: Model) -> str:
    parts = []
    for padding in model.fills:
        value = f"a flat {_numbers(padding.value)}"
        if not padding.labelled:
            parts.append(f"{value} has the label 0 (`label_padding=True` gives it a class)")
        else:
            label = model.nearest_class(padding.value) + 1
            own = np.allclose(model.means[label - 1], padding.value)
            parts.append(f"{value} {'is' if own else 'joins'} class {label}")
    if model.bar:
        parts.append(
            f"rows {model.bar[0]} to {model.bar[1] - 1} are an information bar, with the label 0"
        )
    return "; ".join(parts)


def verdict_text(model: Model) -> str:
    return " ".join(
        [f"Verdict: {model.verdict or 'none was recorded with this model'}.", *(model.doubts or ())]
    )


def class_rows(model: Model) -> Rows:
    classes = enumerate(zip(model.means, model.mixture.weights, strict=True), 1)
    rows = [[str(label), _numbers(mean), f"{share:.2%}"] for label, (mean, share) in classes]
    return [["Class", "Mean", "Share"], *rows]


def volume_rows(record: dict[str, Any], grid: Grid) -> Rows:
    """Over a time series, voxels are totals and volumes are means over the frames."""
    frames, counts = len(record["counts"]), np.sum(record["counts"], 0)
    names = record.get("names") or [""] * len(counts)
    columns = {
        "Class": [f"{n} {name}".strip() for n, name in zip(record["classes"], names, strict=True)]
    }
    if "model" in record:
        columns["Mean"] = [_numbers(mean) for mean in record["model"]["mixture"]["means"]]
    columns["Voxels"] = [f"{count:,}" for count in counts]
    columns["Share"] = [f"{count / max(counts.sum(), 1):.2%}" for count in counts]
    if grid.calibrated:
        heading = "Volume" if len(grid.spatial_dims) == 3 else "Area"
        columns[f"{heading} ({volume_unit(grid)}{' a frame' * (frames > 1)}{_assumed(grid)})"] = [
            f"{size:,.0f}" if size >= 1e5 else f"{size:,.6g}"
            for size in counts * grid.voxel_size / frames
        ]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def class_volumes(record: dict[str, Any], grid: Grid) -> Iterator[dict[str, object]]:
    """For a CSV file, a row for each time point and class, with the model's verdict."""
    unit, verdict = plain_unit(grid), {}
    if "model" in record and (model := Model.from_dict(record["model"])).verdict:
        verdict = {"verdict": model.verdict, "doubts": " ".join(model.doubts or ())}
    for frame, counts in enumerate(record["counts"]):
        for label, count in zip(record["classes"], counts, strict=True):
            yield {
                "time": frame,
                "class": label,
                "voxels": count,
                "share": f"{count / max(sum(counts), 1):.6f}",
                "volume": f"{count * grid.voxel_size:.10g}",
                "unit": unit,
                "assumed_spacing": grid.assumed_spacing,
                **verdict,
            }


def plain_unit(grid: Grid) -> str:
    """ASCII reads the same in every spreadsheet, whatever encoding it assumes."""
    unit = volume_unit(grid) if grid.calibrated else "voxel"
    return unit.translate(str.maketrans({"µ": "u", "³": "^3", "²": "^2", "Å": "angstrom"}))


def estimate(seconds: float, cores: int) -> str:
    amount, unit = next(
        (seconds / length, unit)
        for length, unit in ((3600, "h"), (60, "min"), (1, "s"))
        if seconds >= 2 * length or length == 1
    )
    time = f"{max(amount, 1):,.0f} {unit}"
    return f"The full run should take about {time} on {cores} core(s), besides writing."
