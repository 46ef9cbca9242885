"""Fitting one model to a whole image. `fit.py` takes the steps, each of which has a folder.

Unless a comment names other data, the thresholds in these folders were tuned by trial on seeds 0
to 999 and 3000 to 3079 of `workflows/benchmarks/awkward.py`, on the phantoms of seed 0, and on the
real images that `docs/benchmarks.md` marks as used for tuning. Rerun those after changing one.
"""
