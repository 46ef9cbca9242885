"""volseg demo"""

from pathlib import Path

from volseg.cli import options

SHAPE, NOISE = (96, 192, 192), 0.6


def demo(
    folder: Path = Path("volseg-demo"), /, *, running: options.Running = options.READS.running
) -> None:
    """Make a noisy volume, segment it, print the error and save a picture.

    Parameters
    ----------
    folder
        Where to write the volume, its labels and the picture.
    """
    import dataclasses

    import numpy as np

    from volseg.apps.convert.recipe import Copy
    from volseg.apps.demo import phantom
    from volseg.cli import jobs
    from volseg.cli.segment import segment
    from volseg.errors import InputError
    from volseg.io.formats.reader import ArrayReader, StoredImage
    from volseg.io.inputs import Inputs
    from volseg.io.output.destination import record_at
    from volseg.io.volume import volume_of
    from volseg.report import picture

    scan, labels, png = (folder / name for name in ("scan.zarr", "labels.zarr", "demo.png"))
    # The demo replaces its own files unasked, and no others.
    ours = bool((record_at(scan) or {}).get("demo")) if scan.exists() else False
    if not ours and (taken := [path for path in (scan, labels, png) if path.exists()]):
        raise InputError(f"{taken[0]} exists and is not the demo's. Name another folder.")
    running = dataclasses.replace(running, overwrite=True)
    truth, image = phantom.rock(SHAPE, NOISE, running.seed)
    stored = StoredImage(
        ArrayReader(image), "zyx", "array", dict.fromkeys("zyx", 2.0), unit="micrometer"
    )
    copy = dataclasses.replace(
        Copy.of(Inputs((volume_of(stored, "the phantom"),))), carried={"demo": True}
    )
    shared = options.Writes(running=running)
    jobs.save(lambda case: copy, [], str(scan), shared)
    if running.dry_run:
        return
    running.say(f"$ volseg segment {scan} -o {labels} --classes 3")
    segment([str(scan)], output=str(labels), classes="3", shared=shared)
    source = Inputs.open(labels).images[0].source
    found = source.read(tuple(slice(0, length) for length in source.shape))[0, 0]
    cuts = np.convolve([image[truth == label].mean() for label in (1, 2, 3)], [0.5, 0.5], "valid")
    plain = np.digitize(image, cuts) + 1
    error, plain_error = np.mean(found != truth), np.mean(plain != truth)
    middle = len(image) // 2
    panels = {
        "noisy slice": picture.grey(image[middle]),
        f"threshold: {plain_error:.1%} wrong": picture.coloured(plain[middle]),
        f"volseg: {error:.1%} wrong": picture.coloured(found[middle]),
        "truth": picture.coloured(truth[middle]),
    }
    picture.side_by_side(panels, zoom=2).save(png)
    running.say(f"volseg's error is {error:.2%} of the voxels; a threshold's is {plain_error:.2%}.")
    running.say(f"Wrote {png}")
