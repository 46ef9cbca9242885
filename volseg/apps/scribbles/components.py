"""From an image's channels to the few, of about unit spread, that strokes are learnt on."""

from dataclasses import dataclass

import numpy as np

from volseg.stats.array_value import ArrayValue

MAX_COMPONENTS = 8
WHITENING = 0.25  # 0 would keep each component's spread, and 1 would make them all equal
LOG_OFFSET = 128.0  # added to 8-bit colours before their logarithm, to keep noise in shadows down
TAIL = 1e-3  # the share of values, at each end, that sets no scale
FAR = 1e3  # components are clipped here, so that a hot pixel cannot overflow


@dataclass(frozen=True, eq=False)
class PrincipalComponents(ArrayValue):
    """Partly whitened. For 8-bit RGB they are of the logarithm, which a shadow only shifts."""

    centre: np.ndarray  # (channels,)
    matrix: np.ndarray  # (components, channels)
    dark: np.ndarray  # () the offset before the logarithm, or 0 for no logarithm

    @classmethod
    def of(cls, values: np.ndarray) -> PrincipalComponents:
        """From a sample (channels, n) of finite values."""
        dark = LOG_OFFSET * (len(values) == 3 and values.dtype == np.uint8)
        values = np.log(values + dark) if dark else values.astype(float)
        kept = values.clip(*np.quantile(values, [TAIL, 1 - TAIL], 1)[..., None])
        values = np.where(np.ptp(kept, 1)[:, None] > 0, kept, values)
        centre, spread = values.mean(1), values.std(1)
        if dark:  # Red, green and blue have one unit.
            spread[:] = spread.max()
        spread[np.ptp(values, 1) == 0] = np.inf
        standard = (values - centre[:, None]) / spread[:, None]
        variances, axes = np.linalg.eigh(standard @ standard.T / values.shape[1])
        variances, axes = variances[::-1][:MAX_COMPONENTS], axes.T[::-1][:MAX_COMPONENTS]
        used = variances > 1e-8 * variances[0]
        variances, axes = variances[used], axes[used]
        axes *= np.sign(axes.sum(1, keepdims=True) + 1e-6)
        gains = variances ** (-WHITENING / 2) / np.sqrt((variances ** (1 - WHITENING)).sum())
        return cls(centre, axes * gains[:, None] / spread, np.array(dark))

    def suits(self, values: np.ndarray) -> bool:
        """Whether a sample (channels, n) has roughly the centre and spread of the first one."""
        colours = self.apply(values, np.ones(values.shape[1], bool)).clip(-20, 20)
        shift, spread = np.sqrt([(colours.mean(1) ** 2).mean(), colours.var(1).sum()])
        return bool(shift < 1.5 and 1 / 2.5 < spread < 2.5)

    def check(self) -> None:
        count, channels = self.matrix.shape
        if self.centre.shape != (channels,) or not 0 < count <= MAX_COMPONENTS or self.dark < 0:
            raise ValueError("its channels do not fit together")

    def apply(
        self, image: np.ndarray, inside: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Components (P, ...) of an image (C, ...), which are NaN where not `inside`."""
        if out is None:
            out = np.empty((len(self.matrix), *image.shape[1:]), np.float32)
        if self.dark:
            logs = np.log(np.arange(256) + self.dark).astype(np.float32)
            image = logs.take(image if image.dtype == np.uint8 else _as_bytes(image))
        exact = np.result_type(image.dtype, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            # Plane by plane, so that the temporary arrays stay in the cache.
            for at in np.ndindex(image.shape[1:-2]):
                for channel, weights in enumerate(self.matrix.T.astype(exact)):
                    centred = np.subtract(image[channel][at], self.centre[channel], dtype=exact)
                    for component, weight in zip(out, weights, strict=True):
                        total = centred * weight + component[at] if channel else centred * weight
                        total.clip(-FAR, FAR, out=component[at])
        if not inside.all():
            np.copyto(out, np.nan, where=~inside)
        return out


def _as_bytes(image: np.ndarray) -> np.ndarray:
    """For a photograph's model on colours that have been converted to another type."""
    return np.nan_to_num(image).clip(0, 255).astype(np.uint8)
