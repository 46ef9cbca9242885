"""Fit and label a grey volume from volseg's parts, on a Dask cluster.

    python layers_em.py scan.zarr FOLDER --classes 3 --filter gaussian:1.5
    python layers_em.py scan.zarr FOLDER --classes 3 --scheduler tcp://host:8786

Each round of EM stores one likelihood layer a class in FOLDER/layers.zarr, smooths the layers with
Dask's map_overlap, and updates the classes by a reduction over every voxel. FOLDER also gets
model.json and labels.zarr. `volseg segment` is much faster; copy this script to change a step.
Needs volseg's extra [cluster].
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import xarray as xr
from distributed import Client

import volseg

NEIGHBOURS_WEIGHT = 4  # of the smoothed layers, against 1 for a voxel's own
TOLERANCE = 0.01  # EM stops once no mean moves by more than this share of the noise


def e_step(image: xr.DataArray, model: volseg.Model, filter: str, store: Path) -> xr.DataArray:
    """Each class's log-posterior, lazily. The smoothed layers serve as each voxel's prior."""
    volseg.save(volseg.log_likelihood(image, model), store, overwrite=True, pyramid=False)
    layers = volseg.open(store)
    smoothed = volseg.smooth(layers, filter, kind="log", map_overlap=True)
    # Arithmetic gives a plain Dask array, whose graph holds the map_overlap.
    return layers + NEIGHBOURS_WEIGHT * smoothed


def m_step(image: xr.DataArray, logs: xr.DataArray, model: volseg.Model) -> volseg.Model:
    """New means and one shared noise, from sums that Dask merges on the workers."""
    posterior = volseg.decide(logs, outputs="probability", kind="log").probability
    # Sums about the old means keep their precision, where raw squares would cancel.
    gaps = image - xr.DataArray(model.means[:, 0], dims="c")
    terms = xr.Dataset({power: posterior * gaps**power for power in (0, 1, 2)})
    weight, first, second = terms.sum(image.dims).compute().to_dataarray().to_numpy()
    shifts = first / weight
    noise = np.sqrt((second - weight * shifts**2).sum() / weight.sum())
    return volseg.Model.given(model.means[:, 0] + shifts, noise, weight)


def run(options: argparse.Namespace) -> None:
    image = volseg.open(options.image)
    if "c" in image.dims:
        sys.exit(f"Error: {options.image} has channels, and this script takes a grey image.")
    start = volseg.fit(image, options.classes, method="gmm", covariance="tied")
    model = volseg.Model.given(start.means, start.noise[0])
    for _ in range(options.rounds):
        logs = e_step(image, model, options.filter, options.folder / "layers.zarr")
        previous, model = model, m_step(image, logs, model)
        print(f"Means {model.means[:, 0].round(2)}, noise {model.noise[0]:.4g}", flush=True)
        if abs(model.means - previous.means).max() < TOLERANCE * model.noise[0]:
            break
    logs = e_step(image, model, options.filter, options.folder / "layers.zarr")
    volseg.save(volseg.decide(logs, kind="log"), options.folder / "labels.zarr", overwrite=True)
    (options.folder / "model.json").write_text(model.to_json())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("image")
    parser.add_argument("folder", type=Path, help="earlier results in it are replaced")
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--filter", default="gaussian:1")
    parser.add_argument("--rounds", type=int, default=10, help="of EM, at most")
    parser.add_argument("--scheduler", help="by default, start worker processes on this machine")
    options = parser.parse_args()
    where = {"address": options.scheduler} if options.scheduler else {"dashboard_address": None}
    try:
        with Client(**where):
            run(options)
    except volseg.InputError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":  # Worker processes import this file.
    main()
