"""A scan's b-values and directions, in scanner space, and the shells that they form."""

from dataclasses import dataclass

import numpy as np

SHELL_GAP = 100.0  # s/mm²
SHELL_WIDTH = 1.25  # highest b over lowest, where b-values leave no gaps
SAME_AXIS = np.cos(np.radians(2))


@dataclass(frozen=True, eq=False)
class Gradients:
    b: np.ndarray  # s/mm², and exactly 0 for an unweighted volume
    directions: np.ndarray  # (volumes, 3): unit vectors, and 0 for an unweighted volume

    @property
    def weighted(self) -> np.ndarray:
        return self.b > 0

    @property
    def shells(self) -> list[np.ndarray]:
        """The weighted volumes' indices, grouped by rising b."""
        order = np.argsort(self.b, kind="stable")[np.count_nonzero(self.b == 0) :]
        groups: list[list[int]] = []
        for volume in order:
            if (
                not groups
                or self.b[volume] > self.b[groups[-1][-1]] + SHELL_GAP
                or self.b[volume] > self.b[groups[-1][0]] * SHELL_WIDTH + SHELL_GAP
            ):
                groups.append([])
            groups[-1].append(volume)
        return [np.sort(group) for group in groups]

    def lowest(self, count: int) -> np.ndarray:
        """The volumes of as few of the lowest shells as hold so many distinct axes, or of all."""
        volumes = np.zeros(0, int)
        for shell in self.shells:
            volumes = np.r_[volumes, shell]
            if self.distinct(volumes) >= count:
                break
        return volumes

    def distinct(self, volumes: np.ndarray) -> int:
        """How many axes these volumes measure. Repeats and opposite directions count once."""
        chosen = self.directions[volumes]
        return int(np.sum(~np.tril(np.abs(chosen @ chosen.T) > SAME_AXIS, -1).any(1)))

    def summary(self) -> str:
        shells = [f"{len(shell)} at {self.b[shell].mean():.0f}" for shell in self.shells]
        if len(shells) > 5:
            b = self.b[self.weighted]
            shells = [f"{len(b)} from {b.min():.0f} to {b.max():.0f}"]
        return f"{np.sum(~self.weighted)} at b = 0, {', '.join(shells)} s/mm²"
