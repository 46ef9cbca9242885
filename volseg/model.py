"""A fitted model: the few numbers that, with an image, decide every label."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.errors import InputError
from volseg.filters.sweeps import NO_TAPS, Sweeps, Taps
from volseg.methods import Method
from volseg.models.field import Field
from volseg.models.gaussian import Mixture
from volseg.models.histogram import Histogram
from volseg.models.stored import StoredModel

MAX_CLASSES, MAX_CHANNELS = 255, 256


@dataclass(frozen=True)
class Model(StoredModel):
    """An immutable value, fitted once for a whole image by `volseg.fit`.

    Attributes
    ----------
    mixture : Mixture
        Each class's share, mean and noise covariance, in the image's units. Class k, counted from
        0, has the label k + 1.
    method : Method
    sweeps : Sweeps or None
        The default method's settings.
    blur : tuple of float
        The instrument's blur along z, y and x: a standard deviation in voxels.
    correlation : tuple of float
        Of the noise, between neighbours along z, y and x.
    field : Field or None
        The bias field.
    degrees : float or None
        Of freedom, if the classes are Student's t.
    histogram : Histogram or None
        If the classes are histograms.
    padding : tuple of float
        The value of a flat region that is no part of the scan. Its voxels take the nearest class,
        and are no one's neighbours.
    evidence : tuple of float
        If the count of classes was chosen: for 2, 3 and more classes, the depth from 0 to 1 of the
        shallowest valley between two of them.
    """

    mixture: Mixture
    method: Method = dataclasses.field(default_factory=Method)
    sweeps: Sweeps | None = None
    blur: Taps = NO_TAPS
    correlation: Taps = NO_TAPS
    field: Field | None = None
    degrees: float | None = None
    histogram: Histogram | None = None
    padding: tuple[float, ...] = ()
    evidence: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        for name in ("blur", "correlation", "padding", "evidence"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))

    @classmethod
    def given(
        cls, means: Any, noise: Any, shares: Any = None, degrees: float | None = None
    ) -> Model:
        """Classes that are known beforehand.

        Parameters
        ----------
        means : array (classes,) or (classes, channels)
        noise : float or array
            One standard deviation, one for each class, or covariances (classes, channels,
            channels).
        shares : array (classes,), optional
            By default equal.
        degrees : float, optional
            Makes the classes Student's t.
        """
        try:
            means = np.array(means, float).reshape(len(means), -1)
            count, channels = means.shape
            noise = np.asarray(noise, float)
            if noise.ndim < 3:
                variances = np.broadcast_to((noise * abs(noise)).T, (channels, count)).T
                noise = variances[:, :, None] * np.eye(channels)
            shares = np.ones(count) if shares is None else np.asarray(shares, float)
            model = cls(Mixture(shares / shares.sum(), means, noise), degrees=degrees)
            model.check()
        except (TypeError, ValueError) as error:
            raise InputError(f"These classes make no model: {error}.") from error
        return model

    @property
    def classes(self) -> int:
        return len(self.mixture.means)

    @property
    def channels(self) -> int:
        return int(self.mixture.means.shape[1])

    @property
    def means(self) -> np.ndarray:
        """An array (classes, channels)."""
        return self.mixture.means

    @property
    def noise(self) -> tuple[float, ...]:
        """Each channel's standard deviation within a class."""
        return tuple(np.sqrt(self.mixture.pooled.diagonal()).tolist())

    @property
    def family(self) -> str:
        return "histogram" if self.histogram else "student" if self.degrees else "gaussian"

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """Each class's log-likelihood (K, n) of finite values (C, n), up to a constant."""
        if self.histogram:
            return self._table.take(self.histogram.cells(values), 1)
        return self.mixture.log_density(values, self.degrees)

    @functools.cached_property
    def _table(self) -> np.ndarray:
        assert self.histogram is not None
        return self.histogram.table()

    def check(self) -> None:
        for part in (self.mixture, self.sweeps, self.field, self.histogram):
            if part:
                part.check()
        if not 2 <= self.classes <= MAX_CLASSES:
            raise ValueError(f"it needs 2 to {MAX_CLASSES} classes")
        if self.degrees is not None and not 0 < self.degrees < np.inf:
            raise ValueError("its degrees of freedom are not above 0")
        if not np.isfinite([self.blur, self.correlation]).all() or len(self.blur) != 3:
            raise ValueError("its blur or correlation is not three numbers")
        if len(self.padding) not in (0, self.channels) or not np.isfinite(self.padding).all():
            raise ValueError("its padding is not one number a channel")
        sizes = self.histogram and (len(self.histogram.counts), self.histogram.counts.ndim - 1)
        if (sizes and sizes != self.means.shape) or (
            self.field and len(self.field.weights) != self.channels
        ):
            raise ValueError("its parts differ in their classes or channels")

    def _fields(self) -> dict[str, Any]:
        fields = {
            "mixture": self.mixture.to_dict(),
            "method": self.method.to_dict(),
            "sweeps": self.sweeps and dataclasses.asdict(self.sweeps),
            "blur": self.blur,
            "correlation": self.correlation,
            "field": self.field and dataclasses.asdict(self.field),
            "degrees": self.degrees,
            "histogram": self.histogram and self.histogram.to_dict(),
            "padding": self.padding or None,
            "evidence": self.evidence or None,
        }
        if not self.method.storable:  # A user's own filter is code, which JSON cannot hold.
            fields["method"] = {**self.method.to_dict(), "filter": None}
        return {name: value for name, value in fields.items() if value is not None}

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> Model:
        given = {key: value for key, value in fields.items() if value is not None}
        parts = {key: _PARTS[key](**given[key]) for key in given if key in _PARTS}
        model = cls(
            parts.pop("mixture"), **{k: v for k, v in (given | parts).items() if k != "mixture"}
        )
        model.check()
        return model


_PARTS: dict[str, Any] = {
    "mixture": Mixture,
    "method": Method,
    "sweeps": Sweeps,
    "field": Field,
    "histogram": Histogram,
}
