"""Messages name keywords in Python, and options on the command line."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from support import noisy

import volseg
from volseg.cli import app
from volseg.cli.messages import KEYWORD, with_options

PACKAGE = Path(volseg.__file__).parent


def library_strings():
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("cli/*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_the_library_names_no_option():
    assert not [text for text in library_strings() if re.search(r"(^|[ (])--[a-z]", text)]


def test_every_keyword_that_is_named_exists_in_python_and_as_an_option(cli):
    named = {match[1] for text in library_strings() for match in KEYWORD.finditer(text)}
    functions = filter(inspect.isfunction, (getattr(volseg, name) for name in volseg.__all__))
    keywords = {name for function in functions for name in inspect.signature(function).parameters}
    assert len(named) > 20 and named <= keywords
    helps = " ".join(cli(command, "--help").out for command in app if command[0] != "-")
    options = {with_options(f"`{name}=`") for name in named - {"repeated"}}  # of layers alone
    assert options <= set(re.findall(r"--[\w-]+", helps))


@pytest.mark.parametrize(
    ("keywords", "options", "in_python", "in_a_shell"),
    [
        ({"axes": "yx"}, ["--axes", "yx"], "`axes='yx'` does not", "--axes yx does not"),
        ({"level": 1}, ["--level", 1], "no `level=1`.", "no --level 1."),
        ({}, [], "Add `overwrite=True` to", "Add --overwrite to"),
    ],
)
def test_one_error_in_both_spellings(refused, keywords, options, in_python, in_a_shell):
    for name in ("a.tif", "b.tif"):
        volseg.save(noisy(), name)
    with pytest.raises(volseg.InputError, match=re.escape(in_python)):
        volseg.save(volseg.open("a.tif", **keywords), "b.tif")
    assert in_a_shell in refused("convert", "a.tif", "-o", "b.tif", *options)
