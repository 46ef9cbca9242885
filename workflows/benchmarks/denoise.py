"""Denoising beside scikit-image's non-local means and BM3D: quality, and CPU time on one thread.

    python workflows/benchmarks/denoise.py [pictures] [volumes] [kinds] [--bm3d] [--seed N]

volseg estimates the noise, and its time covers the whole public call. The peers are told the
noise, and non-local means gets the best of several settings on the very images that are scored.
"""

import argparse
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import dask
import numpy as np
from image_scores import psnr, read_array
from measure import cpu_seconds, data_folder, heading, row
from skimage import data as samples
from skimage.restoration import denoise_nl_means
from threadpoolctl import threadpool_limits

import volseg

Method = Callable[[np.ndarray], np.ndarray]
Pairs = Sequence[tuple[np.ndarray, np.ndarray]]  # clean and noisy

FLAT_SETTINGS = (3, 5, 7, 9), (3, 4, 5, 6, 8, 11), np.arange(0.3, 1.21, 0.05).round(2).tolist()
SOLID_SETTINGS = (3, 5), (1, 2, 3, 4, 5), np.arange(0.3, 1.51, 0.1).round(2).tolist()


def with_noise(images: Sequence[np.ndarray], sigma: float, seed: int) -> Pairs:
    """Gaussian and not clipped; each image's seed is its index plus `seed`."""
    return [
        (clean, np.random.default_rng(index).normal(clean, sigma).astype(np.float32))
        for index, clean in enumerate(images, seed)
    ]


def ours(noisy: np.ndarray, **options: object) -> np.ndarray:
    return volseg.denoise(noisy, workers=1, **options).values


def means(noisy: np.ndarray, sigma: float, setting: tuple, **options: object) -> np.ndarray:
    patch, distance, strength = setting
    return denoise_nl_means(noisy, patch, distance, strength * sigma, sigma=sigma, **options)


def score(method: Method, pairs: Pairs, repeats: int = 1) -> tuple[float, float]:
    """The mean PSNR, and the mean over images of the least CPU time."""
    scores, seconds = [], []
    for clean, noisy in pairs:
        result, least = cpu_seconds(functools.partial(method, noisy), repeats)
        scores.append(psnr(clean, result))
        seconds.append(least)
    return float(np.mean(scores)), float(np.mean(seconds))


def best_setting(pairs: Pairs, sigma: float, choices: tuple, start: tuple, **options) -> tuple:
    """Climb over patch size, distance and strength, a step in up to two of them at a time."""

    def setting(place: tuple) -> tuple:
        return tuple(values[at] for values, at in zip(choices, place, strict=True))

    @functools.cache
    def quality(place: tuple) -> float:
        if not all(0 <= at < len(values) for values, at in zip(choices, place, strict=True)):
            return -np.inf
        return score(lambda noisy: means(noisy, sigma, setting(place), **options), pairs)[0]

    place = tuple(values.index(value) for values, value in zip(choices, start, strict=True))
    steps = [step for step in itertools.product((0, -1, 1), repeat=3) if 0 in step[:2]]
    while (best := max((tuple(np.add(place, step)) for step in steps), key=quality)) != place:
        place = best
    return setting(place)


def compare(name: str, pairs: Pairs, sigma: float, setting: tuple, peer: dict, own: dict) -> list:
    quality, seconds = score(functools.partial(ours, **own), pairs, 3)
    theirs, their_seconds = score(lambda noisy: means(noisy, sigma, setting, **peer), pairs, 3)
    decibels = (f"{value:.2f}" for value in (quality, theirs, quality - theirs))
    return [name, sigma, *decibels, setting, seconds, their_seconds / seconds]


COLUMNS = "data", "σ", "volseg, dB", "NL means", "lead", "its setting", "CPU s", "times faster"


def pictures(seed: int, with_bm3d: bool) -> None:
    heading(*COLUMNS, "paper, dB", *["BM3D, dB", "its CPU s"] * with_bm3d)
    for name, sigma, start in (
        ("set12", 25, (5, 5, 0.7)),
        ("set12", 64, (7, 6, 0.55)),
        ("bsd68", 25, (5, 5, 0.7)),
    ):
        paths = sorted((data_folder() / "denoise" / name).glob("*.png"))
        pairs = with_noise([read_array(path) for path in paths], sigma, seed)
        cells = compare(
            name, pairs, sigma, best_setting(pairs, sigma, FLAT_SETTINGS, start), {}, {}
        )
        cells.append(f"{score(functools.partial(ours, method='paper'), pairs)[0]:.2f}")
        if with_bm3d:
            from bm3d import bm3d

            quality, seconds = score(functools.partial(bm3d, sigma_psd=sigma), pairs)
            cells += [f"{quality:.2f}", seconds]
        row(*cells)
    photos = samples.astronaut(), samples.coffee(), samples.chelsea()
    pairs, peer = with_noise([p[:256, 100:356] for p in photos], 25, seed), {"channel_axis": -1}
    setting = best_setting(pairs, 25, FLAT_SETTINGS, (3, 6, 0.6), **peer)
    row(*compare("colour", pairs, 25, setting, peer, {"axes": "yxc"}))


def real_volumes() -> Iterator[tuple[str, np.ndarray, tuple[float, ...]]]:
    """The middle 96³ of each, scaled to 0..255, with its spacing."""
    for name, path in {
        "IBSR_01": "brain/ibsr/IBSR_01/t1.nii.gz",
        "IBSR_11": "brain/ibsr/IBSR_11/t1.nii.gz",
        "IBSR_16": "brain/ibsr/IBSR_16/t1.nii.gz",
        "nuclei": "volumes/nuclei/image.tif",
        "isbi2012": "volumes/isbi2012/image.tif",
    }.items():
        image = volseg.open(data_folder() / path).squeeze()
        middle = image[tuple(slice(max(n // 2 - 48, 0), n // 2 + 48) for n in image.shape)].values
        spacing = tuple(abs(float(image[dim][1] - image[dim][0])) for dim in image.dims)
        yield name, middle * (255 / float(middle.max())), spacing
        if name == "nuclei":  # Its own noise hides most of any lead, and binning lessens that.
            binned = image.astype(float).coarsen(z=2, y=2, x=2).mean().values[:, 16:-16, 16:-16]
            yield "nuclei, binned", binned * (255 / binned.max()), spacing


def volumes(seed: int) -> None:
    heading(*COLUMNS, "volseg by slices, dB")
    for name, clean, spacing in real_volumes():
        pairs = with_noise([clean.clip(0, 255)], 25, seed)
        setting = best_setting(pairs, 25, SOLID_SETTINGS, (3, 2, 0.7))
        by_slices = score(functools.partial(ours, slices=True), pairs)[0]
        row(*compare(name, pairs, 25, setting, {}, {"spacing": spacing}), f"{by_slices:.2f}")
        if name == "isbi2012":  # Its sections are so thick that the peer may do better in 2-D.
            pairs = list(zip(*pairs[0], strict=True))
            setting = best_setting(pairs, 25, FLAT_SETTINGS, (5, 4, 0.6))
            row(*compare("its sections", pairs, 25, setting, {}, {}), "")


def kinds(seed: int) -> None:
    """What the right kind of noise gains, and how well its level is found."""
    heading("data", "noise", "estimated", "noisy, dB", "as Gaussian", "as its kind")
    random = np.random.default_rng(seed)
    images = [read_array(path) for path in sorted(data_folder().glob("denoise/set12/*.png"))]
    brains = [clean.clip(0, 255) for name, clean, _ in real_volumes() if name.startswith("IBSR")]
    for name, cleans, kind, level in (
        ("set12", images, "poisson", 4),
        ("set12", images, "poisson", 25),
        ("IBSR", brains, "rician", 10),
        ("IBSR", brains, "rician", 30),
    ):
        if kind == "poisson":
            key, noisy = "gain", [random.poisson(c / level) * float(level) for c in cleans]
        else:
            parts = [(random.normal(c, level), random.normal(0 * c, level)) for c in cleans]
            key, noisy = "sigma", [np.hypot(*pair) for pair in parts]
        found = [volseg.denoise(image, family=kind).attrs[key][0] for image in noisy]
        methods = np.asarray, ours, functools.partial(ours, family=kind)
        scores = (f"{score(m, list(zip(cleans, noisy, strict=True)))[0]:.2f}" for m in methods)
        row(name, f"{kind}, {key} {level}", f"{min(found):.1f} to {max(found):.1f}", *scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["pictures", "volumes", "kinds"])
    parser.add_argument("--bm3d", action="store_true", help="takes some minutes")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    parts = {
        "pictures": functools.partial(pictures, with_bm3d=given.bm3d),
        "volumes": volumes,
        "kinds": kinds,
    }
    with dask.config.set(scheduler="synchronous"), threadpool_limits(1):
        for part in given.parts:
            parts[part](given.seed)


if __name__ == "__main__":
    main()
