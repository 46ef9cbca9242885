"""Progress with a time estimate: a bar in terminals and notebooks, plain lines in logs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

LOG_SECONDS = 10


@contextmanager
def meter(title: str, total: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that any thread may call with an amount of finished work."""
    if not shown:
        yield lambda amount: None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield _Log(title, total, lambda line: console.print(line, markup=False))
        return
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=3600,
    ) as display:
        task = display.add_task(title, total=total)
        yield lambda amount: display.advance(task, amount)


class _Log:
    def __init__(self, title: str, total: int, write: Callable[[str], None]) -> None:
        self.title, self.total, self.write = title, total, write
        self.done = 0
        self.start = time.monotonic()
        self.due = self.start + 1
        self.lock = threading.Lock()

    def __call__(self, amount: int) -> None:
        with self.lock:
            self.done += amount
            now = time.monotonic()
            if now < self.due or not self.done:
                return
            elapsed = now - self.start
            self.due = now + max(LOG_SECONDS, elapsed / 20)
            left = timedelta(seconds=round(elapsed * (self.total / self.done - 1)))
            self.write(f"{self.title}: {self.done / self.total:.0%}, about {left} left")
