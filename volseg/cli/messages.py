"""The library's messages, with options in place of Python's keywords."""

import re
import sys

# As volseg/errors.py describes: the keyword, and any value.
KEYWORD = re.compile(r"(?<!`)`(?:volseg\.open\()?([a-z]\w*)=([^`]*?)\)?`")


def with_options(message: object) -> str:
    def option(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2].strip("'")
        return f"--{name}" if value in ("", "True") else f"--{name} {value}"

    return KEYWORD.sub(option, str(message))


def complain(message: str) -> None:
    print(with_options(message), file=sys.stderr)
