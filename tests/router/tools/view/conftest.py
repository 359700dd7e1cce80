import itertools
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import router
from router import ops


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the viewer's tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page from a file. The test fails if the page logs anything, throws, or asks for another file."""
    faults, numbers = [], itertools.count()
    with browser.new_context(viewport={"width": 1400, "height": 900}, offline=True) as context:
        context.set_default_timeout(15_000)

        def show(text, address=""):
            path = tmp_path / f"page{next(numbers)}.html"
            path.write_text(text)
            page = context.new_page()
            page.on("console", lambda message: faults.append(message.text))
            page.on("pageerror", faults.append)
            page.on("request", lambda request: request.url.startswith(path.as_uri()) or faults.append(request.url))
            page.goto(path.as_uri() + address)
            return page

        show.faults = faults
        yield show
    assert faults == []


@pytest.fixture
def network():
    """Ops 0 and 1 are the stem; 2 to 4 a residual block, then 5 and 6, are the body; 7 has no scope."""
    weight = np.ones((4, 3, 3, 3), np.float32)

    def network(image):
        with router.scope("stem"):
            x = ops.relu(ops.conv2d(image, weight, stride=2))
        with router.scope("body"):
            with router.scope("block"):
                x = x + ops.tanh(ops.sigmoid(x))
            x = ops.exp(x * 0.01)
        return {"logits": ops.flatten(x, 1)}

    return router.capture(network, np.ones((1, 3, 9, 9), np.float32))
