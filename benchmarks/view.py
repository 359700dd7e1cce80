"""How long the viewer's page takes to open a stream of 50,000 ops, and to reach an op that is folded away in it."""

import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

import ir
import router
from benchmarks.harness import new_table, show
from router import Tensor, ops

OPS, ROUNDS = 50_000, 3
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def chain(x: Tensor) -> Tensor:
    for _ in range(OPS):
        x = x + 1
    return x


def blocks(x: Tensor) -> Tensor:
    for block in range(OPS // 4):
        with router.scope(f"layer{block // 50}/block{block % 50}"):
            x = x + ops.relu(x * 2 + 1)
    return x


def random_links(x: Tensor) -> Tensor:
    """The worst case for layout: each op also reads a random earlier one."""
    rng, made = random.Random(0), [x]
    for _ in range(OPS):
        made.append(made[-1] + rng.choice(made))
    return made[-1]


def measure(browser: Browser, graph: ir.Graph, path: Path) -> tuple[float, float, float]:
    """Seconds to write the page, to open it in a new tab, and to find and draw the op in the middle."""
    with browser.new_context() as context:
        page = context.new_page()
        start = time.perf_counter()
        path.write_text(router.view(graph))
        written = time.perf_counter()
        page.goto(path.as_uri())
        page.locator(".box").first.wait_for()
        page.evaluate(PAINTED)
        opened = time.perf_counter()
        page.fill("#search", f"#{OPS // 2}")
        page.press("#search", "Enter")
        page.locator(f".chosen[data-index='{OPS // 2}']").wait_for()
        page.evaluate(PAINTED)
        return written - start, opened - written, time.perf_counter() - opened


def main() -> None:
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        print("The viewer is not measured: there is no chromium on PATH.", file=sys.stderr)
        return
    table = new_table(f"{OPS:,} ops", "write the page", "open it", "go to an op")
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path=chromium)
        for program in (chain, blocks, random_links):
            graph = router.capture(program, ir.Spec((4,)))
            rounds = [measure(browser, graph, Path(folder, "page.html")) for _ in range(ROUNDS)]
            medians = map(statistics.median, zip(*rounds, strict=True))
            table.add_row(program.__name__, *(f"{seconds:.2f} s" for seconds in medians))
    show(table)


if __name__ == "__main__":
    main()
