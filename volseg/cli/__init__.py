"""The command line. Commands import the library only when they run, so that help is quick."""

import gc
import logging
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from volseg.cli import brain, convert, decide, demo, denoise, fibres, fit, info, segment, stereo
from volseg.cli.messages import complain
from volseg.cli.options import with_bias_kind
from volseg.errors import InputError, InputWarning
from volseg.version import __version__

app = App(
    name="volseg",
    help="Segment noisy 2-D and 3-D images of any size.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS: tuple[Any, ...] = (
    segment.segment,
    fit.fit,
    brain.brain,
    decide.decide,
    denoise.denoise,
    stereo.stereo,
    fibres.fibres,
    convert.convert,
    info.info,
    demo.demo,
)
for order, command in enumerate(_COMMANDS):
    app.command(command, sort_key=order)


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*details: Any) -> None:
    raise _Terminated


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    shown: set[str] = set()

    def show(message: Any, category: type[Warning], *place: Any) -> None:
        if issubclass(category, InputWarning) and str(message) not in shown:
            shown.add(str(message))
            complain(f"Warning: {message}")

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = show  # type: ignore[assignment]
            words = with_bias_kind(sys.argv[1:] if arguments is None else arguments)
            return int(app(words, exit_on_error=False, print_error=False) or 0)
    except CycloptsError as error:
        message, status = f"Error: {error}\nSee --help for the options.", 2
    except InputError as error:
        message, status = f"Error: {error}", 2
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        message = (
            f"Error: {error.strerror or error}{where}. Mend that, then run the same command again."
        )
        status = 2
    except KeyboardInterrupt as error:
        message = "Stopped. The same command again goes on from here."
        status = 128 + (signal.SIGTERM if isinstance(error, _Terminated) else signal.SIGINT)
    complain(message)
    return status


def main() -> None:
    # Importing makes a million objects that stay, and collecting among them takes a fifth of it.
    gc.set_threshold(200_000, 20, 20)
    signal.signal(signal.SIGTERM, _terminate)
    # What tifffile logs of a damaged file, volseg's own error says.
    logging.getLogger("tifffile").addHandler(logging.NullHandler())
    if "--quiet" not in sys.argv:
        logging.getLogger("volseg").addHandler(logging.StreamHandler())
        logging.getLogger("volseg").setLevel(logging.INFO)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    status = run()
    gc.freeze()
    sys.exit(status)
