"""Imports point one way, as docs/architecture.md says."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BASICS = "errors version"


def ranks():
    table = (ROOT / "docs" / "architecture.md").read_text().split("## Layers")[1].split("## ")[0]
    cells = [line.split("|")[1] for line in table.splitlines() if line.startswith("| `")]
    return ["__main__", "__init__", *re.findall(r"`(\w+)`", " ".join(cells)), *BASICS.split()]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".").split(".")


def test_imports_point_down():
    order, upward = ranks(), []
    for path in (ROOT / "volseg").rglob("*.py"):
        own = order.index(path.relative_to(ROOT / "volseg").parts[0].removesuffix(".py"))
        parts = [name[1] for name in imported(path) if name[0] == "volseg" and len(name) > 1]
        upward += [(path.name, part) for part in parts if part in order[:own]]
    assert not upward


def test_the_package_has_no_import_cycle():
    """Imports inside functions count too. Those of `volseg` itself are lazy, and do not."""
    paths = set((ROOT / "volseg").rglob("*.py")) - {ROOT / "volseg" / "__init__.py"}
    modules = {
        path.relative_to(ROOT).with_suffix("").as_posix().removesuffix("/__init__"): path
        for path in paths
    }
    graph = {
        module: {"/".join(n if "/".join(n) in modules else n[:-1]) for n in imported(path)}
        for module, path in modules.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # It raises with any cycle.
    assert order.index("volseg/core/grid") < order.index("volseg/cli/segment")


def test_help_imports_no_heavy_library():
    code = "import sys, volseg.cli; volseg.cli.run(['segment', '--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "numba", "dask", "zarr", "xarray"} & set(loaded)
