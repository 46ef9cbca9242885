"""Running Zarr's coroutines on the calling thread.

Zarr sends every call to one shared event loop, which hands each chunk to a pool of its own. That
makes the loop a bottleneck for all tasks, and uses cores and memory beyond the user's budget.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from zarr.core.sync import sync


class _Inline(ThreadPoolExecutor):
    """asyncio accepts no other kind of executor."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*arguments, **options))
        except Exception as error:
            future.set_exception(error)
        return future


def run_here(call: Coroutine[Any, Any, Any]) -> Any:
    """For local stores only: a remote one is tied to Zarr's own loop."""
    # The main thread must stay open to Ctrl-C, and in a notebook it already runs a loop.
    if threading.current_thread() is threading.main_thread():
        return sync(call)
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_Inline())
    try:
        return loop.run_until_complete(call)
    finally:
        for task in (left := asyncio.all_tasks(loop)):
            task.cancel()
        if left:
            loop.run_until_complete(asyncio.wait(left))
        loop.close()
