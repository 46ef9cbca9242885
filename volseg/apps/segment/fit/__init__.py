"""Fitting one model to a whole image. `fit.py` takes the steps, each of which has a folder.

Unless a comment names other data, the thresholds in these folders were tuned by trial on seeds
below 4000 of `workflows/benchmarks/awkward.py`, on simulated CT, on the phantoms of seed 0, and on
the real images that `docs/benchmarks.md` does not hold out. Rerun those after changing one.
"""
