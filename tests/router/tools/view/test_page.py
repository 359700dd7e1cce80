import itertools
import re

import attrs
import numpy as np
import pytest

import ir
import router
import runners
from router import Client, ops
from tests.router.tools.view.pages import box, boxes, details, look

HOSTILE = [
    "</script><script>window.broken=1</script>",
    '"><svg onload=window.broken=1>',
    "<!--<script>",
    "'$data ${1} &amp; [red]\\N 名😀",
    "__proto__",
]


def drawn_links(page):
    """The boxes at which each link starts and ends, from the geometry alone; and whether any passes through a box."""
    return page.evaluate("""() => {
        const faces = [...document.querySelectorAll(".face")];
        const at = (link, length, down) => {
            const { x, y } = link.getPointAtLength(length);
            const point = new DOMPoint(x, y + down).matrixTransform(link.getScreenCTM());
            const inside = (r) => r.left < point.x && point.x < r.right && r.top < point.y && point.y < r.bottom;
            return faces.find((face) => inside(face.getBoundingClientRect()))?.parentNode.ariaLabel;
        };
        return [...document.querySelectorAll(".link")].map((link) => {
            const length = link.getTotalLength();
            const crosses = Array.from({ length: 49 }, (_, n) => at(link, length * (n + 1) / 50, 1)).some(Boolean);
            return `${at(link, 0, -9)} ${crosses ? "crosses" : ">"} ${at(link, length, 15)}`;
        });
    }""")


def test_opens_with_a_summary_and_scopes_folded(show, network):
    page = show(router.view(network))
    assert boxes(page) == ["image", "stem", "body", "flatten", "logits"]
    assert drawn_links(page) == ["image > stem", "stem > body", "body > flatten", "flatten > logits"]
    summary = " ".join(page.inner_text("#summary").split())
    assert all(fact in summary for fact in ("8 ops", "432 B constants", "image f32[1,3,9,9]", "logits f32[1,64]"))


def test_a_group_unfolds_in_place_and_folds_again(show, network):
    page = show(router.view(network))
    top = box(page, "body").bounding_box()["y"]
    box(page, "body").click()
    assert boxes(page) == ["image", "stem", "block", "mul", "exp", "flatten", "logits"]
    assert box(page, "body").bounding_box()["y"] == pytest.approx(top, abs=2)
    box(page, "body").press("Enter")
    assert boxes(page) == ["image", "stem", "body", "flatten", "logits"]


def test_links_join_the_right_ops_and_no_boxes_overlap(show, network):
    page = show(router.view(network))
    while page.is_enabled("#unfold"):
        page.click("#unfold")
    chain = ["image", "conv2d", "relu", "sigmoid", "tanh", "add", "mul", "exp", "flatten", "logits"]
    assert sorted(drawn_links(page)) == sorted(f"{a} > {b}" for a, b in [*itertools.pairwise(chain), ("relu", "add")])
    for a, b in itertools.combinations([face.bounding_box() for face in page.locator(".face").all()], 2):
        assert abs(a["x"] - b["x"]) > a["width"] or abs(a["y"] - b["y"]) > a["height"]


def test_the_panel_describes_an_op_and_leads_to_its_neighbours(show, network):
    page = show(router.view(network), "#0")
    flops = 2 * (4 * 4 * 4) * (3 * 3 * 3)
    facts = ("stride (2, 2)", "f32[4,3,3,3] constant", "f32[1,4,4,4]", "scope stem", f"FLOPs {flops / 1000:.2f} k")
    assert [fact for fact in facts if fact not in details(page)] == []
    assert re.search(r"source conftest\.py:\d+", details(page))
    page.locator("#details .row", has_text="relu").click()
    assert page.locator("#details .row b").all_inner_texts() == ["conv2d", "sigmoid", "add"]
    page.locator("#details .row", has_text="add").click()
    assert page.get_attribute(".box.chosen", "aria-label") == "add"


def test_search_finds_folded_ops_and_steps_through_them(show, network):
    page = show(router.view(network))
    page.keyboard.type("/BLOCK")
    assert page.locator("#results b").all_inner_texts() == ["sigmoid", "tanh", "add"]
    assert page.locator(".box:not(.dim)").get_attribute("aria-label") == "body"
    for key, name in (("Enter", "sigmoid"), ("Enter", "tanh"), ("Shift+Enter", "sigmoid"), ("Shift+Enter", "add")):
        page.keyboard.press(key)
        assert page.get_attribute(".box.chosen", "aria-label") == name
    page.keyboard.press("Escape")
    assert page.locator(".dim, .chosen").count() == 0


def test_pan_and_zoom(show, network):
    page = show(router.view(network))
    face = box(page, "stem").locator(".face")
    start = face.bounding_box()
    page.mouse.move(start["x"] + 20, start["y"] + 20)
    page.mouse.down()
    page.mouse.move(start["x"] + 120, start["y"] + 70, steps=3)
    page.mouse.up()
    assert face.bounding_box() == pytest.approx(start | {"x": start["x"] + 100, "y": start["y"] + 50}, abs=2)
    page.click("#zoom-in")
    assert face.bounding_box()["width"] == pytest.approx(1.25 * start["width"], abs=2)
    page.click("#fit")
    assert face.bounding_box() == pytest.approx(start, abs=2)


def test_light_and_dark_follow_the_system_and_the_button(show, network):
    page = show(router.view(network))

    def is_dark():
        colours = look(page.locator("main"), "backgroundColor"), look(page.locator("text.name").first, "fill")
        ground, ink = (np.mean([int(part) for part in re.findall(r"\d+", colour)]) for colour in colours)
        assert abs(ground - ink) > 180
        return ground < ink

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.click("#theme")
    assert not is_dark()


def test_colours_by_runner(show, network):
    class Other(runners.NumpyRunner):
        name = "other"

    with Client("numpy", routes={"scope:stem": Other()}) as client:
        page = show(router.view(network, routing=client.explain(network)))
    assert page.locator(".badge").all_text_contents() == ["other", "numpy", "numpy"]
    stem, body, flatten = (look(box(page, name).locator(".face"), "fill") for name in ("stem", "body", "flatten"))
    assert stem != body == flatten
    page.goto(f"{page.url}#2")
    page.locator("#details", has_text="moved in").wait_for()
    assert "moved in 256 B" in details(page)


def test_colours_by_time_and_a_group_adds_up_its_ops(show, network):
    profile = router.profile(network)
    profile = attrs.evolve(profile, ops=[attrs.evolve(row, seconds=(row.index + 1) / 1000) for row in profile.ops])
    page = show(router.view(network, profile=profile))
    assert page.locator(".badge").all_text_contents() == ["3 ms", "25 ms", "8 ms"]
    assert len({look(box(page, name).locator(".face"), "fill") for name in ("stem", "body", "flatten")}) == 3
    page.get_by_role("button", name="Kind").click()
    assert page.locator(".badge").count() == 0


@pytest.mark.parametrize(("factor", "badge"), [(1.01, "1.0e-2"), (np.nan, "∞")])
def test_opens_at_the_op_on_which_runners_differ(show, network, factor, badge):
    class Faulty(runners.NumpyRunner): ...

    Faulty.kernel(ir.TanhOpIr)(lambda op, x: np.tanh(x) * np.float32(factor))
    page = show(router.view(network, comparison=router.compare(network, None, runners=("numpy", Faulty()))))
    assert page.locator(".box.differs.chosen").get_attribute("aria-label") == "tanh"
    assert page.locator(".box.differs .badge").text_content() == badge
    assert "past the tolerance" in page.inner_text(".alarm")
    page.click("#fold")
    assert page.locator(".box.differs").get_attribute("aria-label") == "body"


def test_results_for_another_graph_are_refused(network, dense, client):
    others = {
        "routing": client.explain(dense.graph),
        "profile": router.profile(dense.graph),
        "comparison": router.compare(dense.graph, None, runners=("numpy", "numpy")),
    }
    for name, other in others.items():
        with pytest.raises(ValueError, match=f"the {name} is of another graph"):
            router.view(network, **{name: other})


@pytest.mark.parametrize(
    ("name", "shown"), [*zip(HOSTILE, HOSTILE, strict=True), ("\x1b[2J\u202e\n", r"\x1b[2J\u202e\n")]
)
def test_names_are_shown_as_text(show, name, shown):
    def program(x):
        with router.scope(name):
            return x + np.ones(2, np.float32) + 1

    graph = router.capture(program, ir.Spec((2,)))
    inputs, outputs = ({name: tensor} for tensor in (*graph.inputs.values(), *graph.outputs.values()))
    page = show(router.view(ir.Graph(graph.ops, inputs, outputs, graph.constants), title=name), "#0")
    assert boxes(page) == [shown, "add", "add", shown]
    assert page.get_attribute(".heading", "aria-label") == page.text_content("h1") == shown
    assert f"add({shown}, " in details(page)
    assert f"scope {shown}" in details(page)
    assert (page.locator("script").count(), page.evaluate("window.broken")) == (3, None)


def test_the_policy_stops_a_script_that_is_not_the_pages_own(show, network):
    page = show(router.view(network).replace("</body>", "<script>window.broken = 1</script></body>"))
    assert page.evaluate("window.broken") is None
    assert "Content Security Policy" in show.faults.pop()


def test_ten_thousand_ops_without_scopes_are_folded_into_runs(show):
    def chain(x):
        for _ in range(10_000):
            x = x + 1
        return x

    page = show(router.view(router.capture(chain, ir.Spec((2,)))))
    assert page.locator(".box").count() == 22
    page.fill("#search", "#7777")
    page.press("#search", "Enter")
    chosen = page.locator(".box.chosen[data-index='7777']").bounding_box()
    assert 280 < chosen["x"] < 1000
    assert 48 < chosen["y"] < 850
    assert page.locator(".box").count() < 100


def test_many_inputs_make_a_group(show):
    page = show(router.view(router.capture(lambda xs: ops.relu(sum(xs[1:], xs[0])), [ir.Spec((2,))] * 200)))
    assert boxes(page)[0] == "inputs"
    box(page, "inputs").click()
    assert page.locator(".box").count() == 8 + 8 + 1


def test_graphs_without_ops(show):
    assert drawn_links(show(router.view(router.capture(lambda x: x, ir.Spec((2,)))))) == ["x > output"]
    assert boxes(show(router.view(ir.Graph([], {}, {})))) == []


def test_weights_are_not_read(network):
    class Unreadable:
        def read(self):
            raise AssertionError("a weight was read")

    constants = {name: attrs.evolve(constant, source=Unreadable()) for name, constant in network.constants.items()}
    assert constants
    assert router.view(attrs.evolve(network, constants=constants)) == router.view(network)
