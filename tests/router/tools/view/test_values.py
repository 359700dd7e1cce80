"""Values on request."""

import tracemalloc

import attrs
import ml_dtypes
import numpy as np
import pytest

import ir
import router
from ir.graph_data import StoredValue
from router import ops
from router.tools.view.distributions import value_statistics
from tests.router.tools.view.pages import chosen, details, found, text_of


def with_stored(graph, array, label=""):
    """`graph`, with `array` as the value that its first op gave."""
    out = graph.ops[0].outputs[0]
    defaults = {name: ir.Constant(x, np.ones(x.shape, x.dtype.numpy)) for name, x in graph.inputs.items()}
    return attrs.evolve(graph, defaults=defaults, stored={out.id: StoredValue(out, array, label)})


def test_a_stored_value_is_shown_only_on_request(show):
    array = np.float32([-314159, 0, 0, 0, 271828, np.nan, np.nan, np.inf])
    graph = with_stored(router.capture(lambda x: -(x + x), array), array, "gradient of fc.weight")
    text = router.view(graph)
    assert "314159" not in text
    page = show(text, "#0")
    assert page.locator(".value, .histogram").count() == 0
    assert found(page, "gradient of fc.weight") == ["#0"]

    page = show(router.view(graph, values=True))
    assert chosen(page) == 0  # The first with a NaN.
    assert "range -314159 to 271828 mean -8466 NaN 2 infinite 1 origin stored" in details(page)
    heights = page.locator(".histogram i").evaluate_all(
        "bars => bars.map((bar) => bar.style.getPropertyValue('--height'))"
    )
    counts, _ = np.histogram(array[:5], 32)
    assert heights == [f"{count / 3:.1%}" for count in counts]
    page.keyboard.press("c")
    assert "range -271828 to 314159 mean 8466 NaN 2 infinite 1 origin computed" in details(page)
    assert found(page, "nan") == ["#0", "#1"]


def test_other_values_are_computed_from_the_inputs(show):
    graph = router.capture(lambda x, y: (x * np.float32([2, 3]), y + 1), ir.Spec((2,)), ir.Spec((2,)))
    page = show(router.view(graph, values=True, inputs={"x": np.float32([10, 100])}), "#0")
    assert "Result range 20 to 300" in details(page)
    assert "constant, 8 B range 2 to 3" in details(page)
    assert page.text_content(".box.chosen .badge") == "300"
    assert "computed on numpy. Random inputs: y." in text_of(page, "#summary")
    with pytest.raises(ValueError, match="add values=True"):
        router.view(graph, inputs={})


def test_a_run_that_fails_keeps_the_values_before_it(show):
    graph = router.capture(lambda ids: ops.embedding(np.ones((4, 2), np.float32), ids * 2), np.int64([1, 3]))
    page = show(router.view(graph, values=True, inputs={"ids": np.int64([1, 3])}), "#0")
    assert "range 2 to 6" in details(page)
    assert "The run stopped: embedding" in text_of(page, "#summary")


@pytest.mark.parametrize(
    ("array", "shown"),
    [
        (np.float64([-1.7e308, 1.7e308, 1.7e308]), "range -1.70e+308 to 1.70e+308 mean 5.67e+307 NaN 0"),
        (np.float64([0, 5e-324]), "range 0 to 4.94e-324"),
        (np.float64([1, 1 + 2**-52]), "range 1 to 1"),
        (np.array([0.5, -3], ml_dtypes.bfloat16), "range -3 to 0.5 mean -1.25"),
        (np.array([True, False]), "range 0 to 1 mean 0.5"),
        (np.array(7), "range 7 NaN 0"),
        (np.float16([np.nan]), "Result NaN 1"),
        (np.ones((0, 2), np.float32), "Result NaN 0"),
        (np.arange(300_000).reshape(2, -1).T, "range 0 to 299999 mean 1.50e+5"),
    ],
)
def test_values_of_every_kind(show, array, shown):
    graph = with_stored(router.capture(lambda x: ops.stop_gradient(x), array), array)
    assert shown in details(show(router.view(graph, values=True), "#0"))


def test_memory_follows_the_live_tensors():
    def chain(x):
        for _ in range(40):
            x = x + 1
        return x

    x = np.zeros(1 << 19, np.float32)
    graph = router.capture(chain, x)
    tracemalloc.start()
    try:
        assert value_statistics(graph, {"x": x})["tensors"][-1]["high"] == 40
        assert tracemalloc.get_traced_memory()[1] < 10 * x.nbytes
    finally:
        tracemalloc.stop()
