"""Quantiles of positive numbers of any scale, from counts that merge in any order."""

from dataclasses import dataclass

import numpy as np

SHIFT = 16  # A float32's upper bits rise with it, in steps of under 1%.


@dataclass(frozen=True)
class LogHistogram:
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> LogHistogram:
        values = values.astype(np.float32)
        bits = values[np.isfinite(values) & (values > 0)].view(np.int32)
        return cls(np.bincount(bits >> SHIFT, minlength=2 ** (31 - SHIFT)))

    def merge(self, other: LogHistogram) -> LogHistogram:
        return LogHistogram(self.counts + other.counts)

    def quantile(self, share: float, above: float = 0) -> float:
        """A quantile of the values from `above` up, or 0 if there are none."""
        first = int(np.float32(above).view(np.int32)) >> SHIFT
        totals = np.cumsum(np.r_[0, self.counts[first:]])
        if not totals[-1]:
            return 0.0
        place = first + np.interp(share * totals[-1], totals, np.arange(len(totals)))
        return float(np.int32(place * 2**SHIFT).view(np.float32))
