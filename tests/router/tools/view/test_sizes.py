"""Pages of graphs with named sizes and with state."""

import ir
import router
from tests.router.tools.view.pages import box, boxes, details, text_of


def test_named_sizes_are_listed_and_costs_are_expressions(show, encoder):
    page = show(router.view(encoder.graph), "#0")
    summary = text_of(page, "#summary")
    facts = ("x f32[batch,length,3]", "batch (1 or more) length (1 to 16) batch*length <= 100", "varies FLOPs")
    assert all(fact in summary for fact in facts), summary
    assert "ops, by count" in summary.lower()
    assert "FLOPs 12*batch*length" in details(page)
    assert "f32[batch,length,2]" in details(page)
    box(page, "head").click()
    assert "FLOPs varies" in details(page)
    assert "NaN" not in page.inner_text("body")


def test_values_are_shown_at_the_sizes_of_the_inputs(show, encoder):
    inputs = encoder.inputs(3, 7)
    page = show(router.view(encoder.graph, values=True, inputs=inputs), "#1")
    assert "x f32[3,7,3]" in text_of(page, "#summary")
    assert f"range 0 to {(inputs['x'] @ encoder.weight).max():g}" in details(page)


def test_measurements_at_some_sizes_colour_the_named_graph(show, encoder, client):
    inputs, graph = encoder.inputs(3, 7), encoder.graph
    other = router.capture(lambda x, mask: client.run(graph, x * 1, mask), ir.Spec((3, 7, 3)), ir.Spec((3, 7)))
    for pair, which in [((graph, other), "second"), ((other, graph), "first")]:
        report = router.compare_streams(*pair, inputs)
        page = show(router.view(graph, profile=router.profile(graph, inputs), comparison=report), "#1")
        assert f"relu, op #2 of the {which} stream" in details(page)
        assert "ops, by time" in text_of(page, "#summary").lower()


def test_state_goes_in_and_comes_out(show, running_total):
    page = show(router.view(running_total(3), values=True, inputs={"x": [[1, 2]] * 3}))
    assert {"total", "next.total"} <= set(boxes(page))
    summary = text_of(page, "#summary").lower()
    assert "8 b state" in summary
    assert "inputs x f32[3,2] outputs y f32[3,2] state total f32[2]" in summary
    box(page, "next.total").click()
    assert "range 13 to 26" in details(page)
