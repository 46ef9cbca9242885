"""The histogram of a sample with the fitted classes over it, as SVG."""

import numpy as np

from volseg.core.colours import class_colour
from volseg.report.page import Markup, drawing, element
from volseg.stats.mixture import Mixture

WIDTH, HEIGHT, MARGIN, BINS = 560, 260, 24, 112


def histogram(values: np.ndarray, mixture: Mixture, caption: str) -> Markup:
    """Of the first channel. Heights are square roots, so that a small class shows."""
    means, widths = mixture.means[:, 0], np.sqrt(mixture.covariances[:, 0, 0])
    low, high = np.quantile(values.astype(float), [5e-4, 1 - 5e-4])
    low, high = min(low, means.min()), max(high, means.max())
    step = (high - low) / BINS or 1.0
    if values.dtype.kind in "iub":  # Bins that hold unequal counts of integers would draw a comb.
        step, low = np.ceil(step), np.floor(low) - 0.5
    edges = np.arange(low, high + 1.5 * step, step)
    counts = np.histogram(values.astype(float), edges)[0] / len(values) / step
    fine = np.linspace(edges[0], edges[-1], 300)
    curves = np.exp(-0.5 * ((fine - means[:, None]) / widths[:, None]) ** 2)
    curves *= (mixture.weights / mixture.weights.sum() / widths / np.sqrt(2 * np.pi))[:, None]

    def across(value: np.ndarray) -> np.ndarray:
        return MARGIN + (value - edges[0]) / (edges[-1] - edges[0]) * (WIDTH - 2 * MARGIN)

    def points(x: np.ndarray, density: np.ndarray) -> str:
        y = (HEIGHT - MARGIN) * (1 - 0.85 * np.sqrt(density / counts.max()))
        return " ".join(f"{a:.1f},{max(b, 0):.1f}" for a, b in zip(across(x), y, strict=True))

    outline = points(edges.repeat(2), np.pad(counts.repeat(2), 1))
    shapes = [element("polygon", points=outline, fill="#d5d9de")]
    for index, curve in enumerate(curves):
        colour = f"rgb{class_colour(index)}"
        shapes.append(
            element(
                "polyline", points=points(fine, curve), fill="none", stroke=colour, stroke_width=2
            )
        )
    for tick in np.linspace(edges[0], edges[-1], 5):
        place = {"x": f"{across(tick):.1f}", "y": HEIGHT - 6}
        shapes.append(element("text", f"{tick:.4g}", **place, text_anchor="middle", font_size=13))
    return drawing(WIDTH, HEIGHT, shapes, caption)
