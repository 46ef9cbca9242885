"""What a user can ask of a fit."""

import numbers
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from volseg.apps.segment.choices import Bias, Covariance, Family, Preset
from volseg.apps.segment.mean_field import MAX_COUNT
from volseg.apps.segment.methods import Method, checked_count, checked_number
from volseg.apps.segment.model import MAX_CLASSES, Model
from volseg.errors import InputError
from volseg.filters.base import Filter

Numbers = float | tuple[float, ...]
_CHOICES = {"covariance": Covariance, "family": Family, "bias": Bias, "preset": Preset}
_LIMITS = {"noise": (1e-150, 1e150), "blur": (0, 5), "correlation": (-0.5, 0.95)}


@dataclass(frozen=True)
class Fitting:
    """See `volseg.fit`. None leaves a setting to the image, or to the model that was given."""

    classes: int | Literal["auto"] | Model | None = None
    method: str | None = None
    filter: Filter | str | None = None
    temperature: float | None = None
    steps: int | None = None
    family: str | None = None
    covariance: str | None = None
    bias: str | bool | None = None
    noise: Numbers | None = None
    blur: Numbers | None = None
    correlation: Numbers | None = None
    coupling: float | None = None
    sweeps: int | None = None
    every_voxel: bool = False
    seed: int = 0
    means: Any = None
    thresholds: Any = None
    preset: str | None = None
    label_padding: bool = False
    adapt: bool = False

    def __post_init__(self) -> None:
        def settle(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        if self.means is not None or self.thresholds is not None:
            for name, value in _fixed_classes(self.classes, self.means, self.thresholds).items():
                settle(name, value)
        if isinstance(self.classes, str) and self.classes != "auto":
            raise InputError(f"`classes=` takes a number or auto, not {self.classes!r}.")
        if not isinstance(self.classes, Model | str):
            settle("classes", checked_count("classes", self.classes, 2, MAX_CLASSES))
        if isinstance(self.bias, bool):
            settle("bias", "auto" if self.bias else "none")
        for name, kind in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *(choices := get_args(kind))):
                raise InputError(f"The {name} is one of {', '.join(choices)}, not {value!r}.")
        for name, limits in _LIMITS.items():
            if (value := getattr(self, name)) is not None:
                values = tuple(checked_number(name, v, *limits) for v in np.ravel(value).tolist())
                if name != "noise" and not 1 <= len(values) <= 3:
                    raise InputError(f"The {name} has one value, or one for each of z, y and x.")
                settle(name, values)
        if self.sweeps is not None:
            settle("sweeps", checked_count("sweeps", self.sweeps, 0, MAX_COUNT))
        if self.coupling is not None:
            settle("coupling", checked_number("coupling", self.coupling, 1e-6, 100))
        if not isinstance(self.seed, numbers.Integral) or self.seed < 0:
            raise InputError(f"The seed must be a whole number from 0 up, not {self.seed!r}.")
        settle("seed", int(self.seed))
        if self.given and (self.family or self.covariance or self.every_voxel):
            raise InputError("A given model fixes the family and covariance, and is not refitted.")
        if self.adapt and not self.given:
            raise InputError(
                "`adapt=True` goes with `model=`, whose classes it moves to this image's scale."
            )
        if self.preset == "photograph" and (
            self.fixes_classes or self.family or self.every_voxel or self.covariance == "tied"
        ):
            raise InputError(
                "The preset for photographs fits its own classes, with free covariances."
            )
        if self.thresholds and (self.covariance == "free" or self._family != "gaussian"):
            raise InputError("Thresholds part Gaussian classes that share one covariance.")
        method = self.wanted
        if method.name != "bf-gmm" and (self.temperature or self.steps):
            raise InputError("The temperature and the steps go with the method bf-gmm.")
        if method.name == "auto" and self._family != "gaussian":
            raise InputError(f"The {self._family} family needs a method other than auto.")

    @property
    def given(self) -> Model | None:
        return self.classes if isinstance(self.classes, Model) else None

    @property
    def count(self) -> int | None:
        """Of the classes, unless the image is to tell."""
        classes = self.given.classes if self.given else self.classes
        return classes if isinstance(classes, int) else None

    @property
    def fixes_classes(self) -> bool:
        return bool(self.given or self.means or self.thresholds)

    @property
    def tunes(self) -> bool:
        """Whether the user has set how the image is modelled or filtered."""
        settings = self.noise, self.blur, self.correlation, self.coupling, self.sweeps, self.family
        return (
            any(settings)
            or self.covariance in ("tied", "free")
            or self.preset == "photograph"
            or self.wanted.name != "auto"
        )

    @property
    def _family(self) -> str:
        return self.given.family if self.given else self.family or "gaussian"

    @property
    def wanted(self) -> Method:
        """The method, as far as it is known before the fit."""
        base = self.given.method if self.given else Method()
        plain = base.name == "auto" and self._family != "gaussian"
        unfiltered = base.name in ("auto", "gmm") and self.filter is not None
        name = self.method or ("msl" if plain or unfiltered else base.name)
        asked = {"filter": self.filter, "temperature": self.temperature, "steps": self.steps}
        if name != "auto":
            asked |= {"sweeps": self.sweeps, "coupling": self.coupling}
        kept = vars(base) if name == base.name else {"name": name}
        return Method(**kept | {key: value for key, value in asked.items() if value is not None})

    @property
    def ready(self) -> Model | None:
        """The given model, if it needs nothing from the image."""
        model = self.given
        overrides = (
            self.adapt,
            self.label_padding,
            self.bias,
            self.noise,
            self.blur,
            self.correlation,
        )
        if model is None or any(overrides) or self.wanted != model.method:
            return None
        if model.method.name == "auto":
            return model if (self.coupling, self.sweeps) == (None, None) and model.sweeps else None
        return model if model.method.filter or model.method.name == "gmm" else None

    def to_dict(self) -> dict[str, Any]:
        fields = {**vars(self), "filter": self.filter and str(self.wanted.filter)}
        return {name: value for name, value in fields.items() if not isinstance(value, Model)}


def _fixed_classes(classes: Any, means: Any, thresholds: Any) -> dict[str, Any]:
    """The settings that the user's means or thresholds amount to."""
    if means is not None and thresholds is not None:
        raise InputError("Give either `means=` or `thresholds=`.")
    name, given = ("means", means) if thresholds is None else ("thresholds", thresholds)
    try:
        values = np.array(given, float, ndmin=1)
    except TypeError, ValueError:
        values = np.array([np.nan])
    if not values.size or not np.isfinite(values).all() or values.ndim > 1 + (name == "means"):
        raise InputError(f"The {name} are finite numbers, one a class and channel, not {given!r}.")
    count, rows = len(values) + (name == "thresholds"), values.reshape(len(values), -1)
    if classes not in (None, count):
        raise InputError(f"These {name} make {count} classes. Leave out `classes=` and `model=`.")
    if count < 2 or len(np.unique(rows, axis=0)) < len(rows):
        raise InputError(f"The {name} must differ, and make at least two classes: not {given!r}.")
    if name == "means":
        return {"classes": count, "means": tuple(map(tuple, rows.tolist()))}
    return {"classes": count, "thresholds": tuple(sorted(values.tolist()))}
