"""Which failures of a network request pass, and so are tried again."""

import aiohttp
import tenacity

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_BROKEN_CONNECTION = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError)


def _is_passing(error: BaseException) -> bool:
    # When fsspec cannot get a file's size, it calls the file absent, whatever the reason.
    if isinstance(error, FileNotFoundError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status in _PASSING_STATUSES
    return isinstance(error, _BROKEN_CONNECTION) and not isinstance(error, aiohttp.ClientSSLError)


def is_denied(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or getattr(error, "status", None) == 403


# Seven attempts over about 16 seconds, out of step with those of other workers.
retried = tenacity.retry(
    retry=tenacity.retry_if_exception(_is_passing),
    wait=tenacity.wait_exponential(0.25) + tenacity.wait_random(0, 0.25),
    stop=tenacity.stop_after_attempt(7),
    reraise=True,
)
