"""The choices among `fit`'s settings. The command line's help imports this, so it is light."""

from typing import Literal

Bias = Literal["auto", "multiplicative", "radial", "edges", "none"]
Covariance = Literal["auto", "tied", "free"]
Family = Literal["gaussian", "student", "histogram"]
MethodName = Literal["auto", "msl", "bf-gmm", "gmm", "gmmf"]
Preset = Literal["photograph", "none"]
COUPLING = 4.5  # the weight of a voxel's neighbours, in sweeps that no fit has tuned
