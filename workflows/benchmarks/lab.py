"""The painting widget in a real JupyterLab, in Chromium, to be worked as a user would."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import nbformat
from playwright.sync_api import Page, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = "--disable-background-networking", "--disable-component-update", "--disable-quic"
PATIENCE = 240  # seconds, in which kernels may have to be compiled


@contextlib.contextmanager
def painter_page(folder: Path, code: str) -> Iterator[Page]:
    """A notebook in `folder` whose one cell has run, and shows a painter."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata=kernel)
    nbformat.write(book, folder / "paint.ipynb")
    with _server(folder) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport={"width": 1300, "height": 1100})
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(address)
        session = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"
        page.wait_for_function(f"{session}?.kernel?.status == 'idle'")
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        page.wait_for_selector(".volseg-painter, .jp-mod-error, .jp-OutputArea :text('Traceback')")
        if not page.locator(".volseg-painter").count():
            raise RuntimeError(page.locator(".jp-OutputArea").first.inner_text())
        settle(page)
        yield page
        browser.close()


@contextlib.contextmanager
def _server(folder: Path) -> Iterator[str]:
    """On a free port of this machine's loopback, with settings of its own."""
    home, token = folder / ".jupyter", secrets.token_hex()
    names = "CONFIG", "DATA", "RUNTIME"
    environment = os.environ | {f"JUPYTER_{name}_DIR": str(home / name) for name in names}
    options = {
        "ServerApp.ip": "127.0.0.1",
        "ServerApp.port": 0,
        "ServerApp.allow_root": True,
        "ServerApp.root_dir": folder,
        "IdentityProvider.token": token,
        "LabApp.expose_app_in_browser": True,
        "LabApp.news_url": None,
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "LabApp.extension_manager": "readonly",
    }
    command = [sys.executable, "-m", "jupyterlab", "--no-browser"]
    command += [f"--{name}={value}" for name, value in options.items()]
    with (folder / "lab.log").open("w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        deadline, about = (
            time.monotonic() + PATIENCE,
            home / "RUNTIME" / f"jpserver-{server.pid}.json",
        )
        while "is running at" not in (said := (folder / "lab.log").read_text()):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(said)
            time.sleep(0.1)
        yield f"{json.loads(about.read_text())['url']}lab/tree/paint.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait()


def settle(page: Page) -> None:
    page.wait_for_selector('.volseg-painter[aria-busy="false"]')


def drag(page: Page, points: Sequence[Sequence[float]]) -> float:
    """Through canvas pixels (x, y). Returns the seconds from letting go until all is drawn."""
    box = page.locator(".volseg-painter canvas").bounding_box()
    first, *others = ((box["x"] + x, box["y"] + y) for x, y in points)
    page.mouse.move(*first)
    page.mouse.down()
    for point in others:
        page.mouse.move(*point, steps=3)
    page.evaluate("""() => {
      const root = document.querySelector(".volseg-painter");
      window.delay = new Promise((resolve) => {
        root.addEventListener("pointerup", ({ timeStamp }) => {
          const done = () => root.ariaBusy === "false" && resolve(performance.now() - timeStamp);
          new MutationObserver(done).observe(root, { attributes: true });
          done();
        }, { once: true });
      });
    }""")
    page.mouse.up()
    return page.evaluate("window.delay") / 1000
