"""A fitted model: the few numbers that, with an image, decide every label."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from volseg.apps.segment.brightness import OwnBrightness
from volseg.apps.segment.mean_field import NO_TAPS, Sweeps
from volseg.apps.segment.methods import Method
from volseg.apps.stored_model import StoredModel
from volseg.errors import InputError
from volseg.filters.blur import Taps
from volseg.stats.bias_field import Field
from volseg.stats.histogram import Histogram
from volseg.stats.mixture import Mixture
from volseg.stats.padding import Padding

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
    fills : tuple of Padding
        Flat values that are no part of the scan. Their voxels are no one's neighbours.
    bar : tuple of int
        The first row of an information bar and the one after its last, if there is one.
    fingerprint : str or None
        Of the fitted image, if a bar or a field was found in it unasked. In any other image they
        are looked for again.
    brightness : OwnBrightness or None
        If each object has its own brightness.
    thresholds : tuple of float
        Between the classes, if the user fixed them.
    preset : str or None
        The name of the fixed settings that were used in place of tuning.
    doubts : tuple of str, or None
        Why the verdict is doubtful. None if the model was not judged on an image.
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
    fills: tuple[Padding, ...] = ()
    evidence: tuple[float, ...] = ()
    bar: tuple[int, ...] = ()
    fingerprint: str | None = None
    brightness: OwnBrightness | None = None
    thresholds: tuple[float, ...] = ()
    preset: str | None = None
    doubts: tuple[str, ...] | None = None
    version: ClassVar[int] = 2

    def __post_init__(self) -> None:
        for name in ("blur", "correlation", "thresholds", "evidence"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        object.__setattr__(self, "bar", tuple(map(int, self.bar)))
        if self.doubts is not None:
            object.__setattr__(self, "doubts", tuple(map(str, self.doubts)))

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
    def padding(self) -> tuple[float, ...]:
        """The value of the commonest padding, if there is any."""
        return self.fills[0].value if self.fills else ()

    @property
    def verdict(self) -> str | None:
        """``"good"``, or ``"doubtful"`` for the reasons in `doubts`."""
        return None if self.doubts is None else "doubtful" if self.doubts else "good"

    @property
    def offsets(self) -> tuple[float, ...]:
        """What each class's log-likelihood gains, so that classes meet at the thresholds."""
        if not self.thresholds:
            return ()
        means = self.means[:, 0]
        shifts = ((means[1:] + means[:-1]) / 2 - self.thresholds) * np.diff(means)
        return tuple(np.cumsum([0, *shifts / self.noise[0] ** 2]).tolist())

    @property
    def family(self) -> str:
        return "histogram" if self.histogram else "student" if self.degrees else "gaussian"

    def __repr__(self) -> str:
        means = np.array2string(self.means.squeeze(), precision=4, threshold=24, separator=", ")
        facts = [f"{self.classes} classes at {' '.join(means.split())}", self.method.name]
        return f"<Model: {'; '.join(filter(None, [*facts, self.verdict]))}>"

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """Each class's log-likelihood (K, n) of finite values (C, n), up to a constant."""
        if self.histogram:
            return self._table.take(self.histogram.cells(values), 1)
        logs = self.mixture.log_density(values, self.degrees)
        return logs + np.array(self.offsets, np.float32)[:, None] if self.thresholds else logs

    @functools.cached_property
    def _table(self) -> np.ndarray:
        assert self.histogram is not None
        return self.histogram.table()

    def nearest_class(self, value: tuple[float, ...]) -> int:
        """Counted from 0."""
        return int(self.mixture.log_joint(np.array(value)[:, None], None)[1].argmin())

    def take(self, order: np.ndarray) -> Model:
        """The same model with its classes in another order."""
        histogram, sweeps = self.histogram, self.sweeps
        if sweeps and sweeps.shifts:
            sweeps = dataclasses.replace(sweeps, shifts=tuple(np.take(sweeps.shifts, order)))
        histogram = histogram and dataclasses.replace(histogram, counts=histogram.counts[order])
        return dataclasses.replace(
            self, mixture=self.mixture.take(order), sweeps=sweeps, histogram=histogram
        )

    def without_place(self) -> Model:
        """Without the field or bar that was found unasked in the fitted image."""
        return (
            dataclasses.replace(self, field=None, bar=(), fingerprint=None)
            if self.fingerprint
            else self
        )

    def rescaled(self, gain: np.ndarray, offset: np.ndarray) -> Model:
        """The classes of an image whose channels are ``gain × value + offset``."""
        histogram, own = self.histogram, self.brightness
        return dataclasses.replace(
            self,
            mixture=self.mixture.mapped(np.diag(gain), offset),
            histogram=histogram
            and dataclasses.replace(histogram, limits=histogram.limits * gain + offset),
            brightness=own
            and dataclasses.replace(
                own,
                background=tuple(own.background * gain + offset),
                dim=tuple(own.dim * gain + offset),
            ),
            thresholds=tuple(self.thresholds * gain[:1] + offset[:1]),
        )

    def check(self) -> None:
        for part in (self.mixture, self.sweeps, self.field, self.histogram, self.brightness):
            if part:
                part.check()
        if not 2 <= self.classes <= MAX_CLASSES:
            raise ValueError(f"it needs 2 to {MAX_CLASSES} classes")
        if self.degrees is not None and not 0 < self.degrees < np.inf:
            raise ValueError("its degrees of freedom are not above 0")
        if not np.isfinite([self.blur, self.correlation]).all() or len(self.blur) != 3:
            raise ValueError("its blur or correlation is not three numbers")
        values = [padding.value for padding in self.fills]
        values += [self.brightness.background, self.brightness.dim] if self.brightness else []
        if any(len(value) != self.channels or not np.isfinite(value).all() for value in values):
            raise ValueError("its padding or background is not one number a channel")
        if self.sweeps and len(self.sweeps.shifts) not in (0, self.classes):
            raise ValueError("its sweeps are for another count of classes")
        if (
            len(self.bar) not in (0, 2)
            or len(self.thresholds) not in (0, self.classes - 1)
            or not np.isfinite(self.thresholds).all()
        ):
            raise ValueError("its bar or thresholds are not whole")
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
            "fills": [dataclasses.asdict(padding) for padding in self.fills] or None,
            "bar": self.bar or None,
            "fingerprint": self.fingerprint,
            "brightness": self.brightness and dataclasses.asdict(self.brightness),
            "thresholds": self.thresholds or None,
            "preset": self.preset,
            "doubts": self.doubts,
            "evidence": self.evidence or None,
        }
        if not self.method.storable:  # A user's own filter is code, which JSON cannot hold.
            fields["method"] = {**self.method.to_dict(), "filter": None}
        return {name: value for name, value in fields.items() if value is not None}

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> Model:
        given = {key: value for key, value in fields.items() if value is not None}
        parts = {key: _PARTS[key](**given[key]) for key in given if key in _PARTS}
        parts["fills"] = tuple(Padding(**padding) for padding in given.get("fills", ()))
        if "padding" in given:  # In format 1 it took the nearest class.
            parts["fills"] = (Padding(given.pop("padding"), labelled=True, corrected=True),)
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
    "brightness": OwnBrightness,
}
