"""What a comparison says, and its plot of error against depth."""

import functools
import math
import operator
import re

import numpy as np
import pytest

import ir
import router
from ir.op import stamp
from router import ops
from router.tools.streams import Row, StreamComparison
from tests.router.tools.view.pages import chosen, details, middle, text_of


def layers(x):
    for layer in range(5):
        with router.scope(f"layer{layer}"):
            x = ops.tanh(x * 2)
    return x


def report_with(errors, blamed=()):
    """The tanh of layer n is op 2n + 1 of the first stream, and op 2n + 2 of the second."""
    a = router.capture(layers, ir.Spec((2,)))
    b = router.capture(lambda x: layers(x + 0), ir.Spec((2,)))
    rows = [
        Row(f"layer{n}", a.ops[2 * n + 1], b.ops[2 * n + 2], 2 * n + 1, 2 * n + 2, before, error, 1e-3, n in blamed)
        for n, (before, error) in enumerate(zip([0, *errors], errors, strict=False))
    ]
    return StreamComparison(a, b, rows, "<b>f32</b> against bf16, within 0.001.")


def plotted(page, series):
    """The points of a line, on the screen."""
    origin = page.locator("#errors").bounding_box()
    numbers = re.findall(r"[\d.]+", page.get_attribute(f"#errors .series.{series}", "d"))
    return np.float64(numbers).reshape(-1, 2) + np.array([origin["x"], origin["y"]])


def test_a_comparison_of_runners_says_what_it_compared_and_how_closely(show, network):
    page = show(router.view(network, comparison=router.compare(network, None, ("numpy", "numpy"), rtol=0.003)))
    summary = text_of(page, "#summary")
    assert "numpy and numpy (second) agree on 8 of 8 ops" in summary
    assert "0.003" in summary
    assert page.get_attribute("#errors .dots:not(.blamed)", "d").count("M") == 8


def test_there_is_no_plot_without_a_comparison(show, network):
    assert show(router.view(network)).is_hidden("#plot")


@pytest.mark.parametrize(("side", "index", "other"), [("a", 5, "#6 of the second"), ("b", 6, "#5 of the first")])
def test_either_stream_opens_on_the_blamed_op(show, side, index, other):
    report = report_with([1e-6, 1e-5, 1e-1, 1e-1, 1], blamed=(2, 4))
    page = show(router.view(ir.loads(ir.dumps(getattr(report, side))), comparison=report))
    assert chosen(page) == index
    assert page.url.endswith(f"#{index}")
    assert f"against tanh, op {other} stream error in 1.0e-5 error out 1.0e-1 limit 1.0e-3" in details(page)
    assert "The streams first part here" in page.inner_text(".alarm")
    assert "part in scope layer2" in page.inner_text(".verdict")
    assert "<b>f32</b> against bf16, within 0.001." in text_of(page, "#summary")


def test_the_plot_has_errors_on_a_log_scale_and_leads_to_the_ops(show):
    errors = [1e-6, 1e-5, 1e-1, 1e-2, 1e-2]
    report = report_with(errors, blamed=(2,))
    page = show(router.view(report.a, comparison=report))
    entering, leaving, limit = (plotted(page, series) for series in ("in", "out", "limit"))
    decade = leaving[0, 1] - leaving[1, 1]
    assert decade > 10
    assert leaving[:, 1] == pytest.approx(limit[:, 1] - decade * (np.log10(errors) + 3), abs=0.5)
    assert entering[1:, 1] == pytest.approx(leaving[:-1, 1])
    assert middle(page.locator("#errors .first")) == pytest.approx(leaving[2], abs=1)
    assert middle(page.locator("#errors text", has_text="1e-1"))[1] == pytest.approx(leaving[2, 1], abs=2)

    page.mouse.click(*leaving[4])
    assert chosen(page) == 9
    assert page.inner_text("#readout") == "#9 tanh: error in 1.0e-2, error out 1.0e-2, limit 1.0e-3"
    page.keyboard.press("ArrowLeft")
    assert chosen(page) == 7


def test_a_spike_among_thousands_of_points_is_drawn_and_can_be_clicked(show):
    graph = router.capture(lambda x: functools.reduce(operator.add, [x] * 3001), ir.Spec((2,)))
    for index, op in enumerate(graph.ops):
        stamp(op, ir.Origin("train.py", 1, step=1 + index // 1000))
    rows = [Row("", op, op, n, n, 0, 0.1 if n == 1234 else 1e-6 * (n % 2), 1, False) for n, op in enumerate(graph.ops)]
    page = show(router.view(graph, comparison=StreamComparison(graph, graph, rows, "")))
    assert page.locator("#errors .step").all_text_contents() == ["step 1", "step 2", "step 3"]
    line = plotted(page, "out")
    assert len(set(line[:, 1])) == 2  # The zeros between the small errors do not fill the plot with ink.
    page.mouse.click(*line[line[:, 1].argmin()])
    assert chosen(page) == 1234


def test_the_plot_has_room_for_zero_and_for_errors_that_are_not_finite(show):
    report = report_with([0, 1e-4, math.inf, math.nan], blamed=(2,))
    heights = plotted(show(router.view(report.a, comparison=report)), "out")[:, 1]
    assert heights[0] > heights[1] > heights[2] == heights[3]


def test_a_changed_weight_is_drawn_with_the_report_but_without_its_values(show):
    def model(changed):
        weights = np.random.default_rng(0).standard_normal((4, 8, 8), np.float32) / 3
        weights[2, 0, 0] = changed

        def forward(x):
            for layer, weight in enumerate(weights):
                with router.scope(f"layer{layer}"):
                    x = ops.tanh(x @ weight)
            return x

        return router.capture(forward, ir.Spec((4, 8)))

    report = router.compare_streams(model(0.314159), model(2.71828))
    assert "2.718" in str(report)
    text = router.view(report.a, comparison=report)
    assert re.findall(r"0\.31415|2\.7182", text) == []
    page = show(text)
    assert re.match("matmul .* scope layer2", details(page))
    assert "Try: " in text_of(page, "#summary")


def test_a_comparison_of_other_streams_is_refused(network):
    with pytest.raises(ValueError, match="the comparison is of another graph"):
        router.view(network, comparison=report_with([0]))
