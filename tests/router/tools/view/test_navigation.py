"""Finding an op, and getting back to it: the address, the keys, search and long lists."""

import pytest
from playwright.sync_api import expect

import ir
import router
from ir.text import Printer
from router import ops
from tests.router.tools.view.pages import box, boxes, chosen, details, found, middle, text_of


@pytest.fixture
def transformer():
    """Each of 12 layers has 12 ops in a scope called attention, and the last of them is the op of that name."""

    def layers(x):
        for layer in range(12):
            with router.scope(f"encoder/layer/{layer}/attention"):
                for _ in range(11):
                    x = x + 1
                x = ops.attention(x, x, x)
        return x

    return router.capture(layers, ir.Spec((1, 1, 2, 2)))


def test_the_address_follows_the_chosen_op_so_that_back_reload_and_a_copy_work(show, network):
    page = show(router.view(network))
    start = page.url
    box(page, "flatten").click()
    page.locator("#details .row", has_text="exp").click()
    assert page.url == f"{start}#6"
    page.go_back()
    expect(page.locator(".box.chosen")).to_have_attribute("aria-label", "flatten")
    page.go_back()
    expect(page.locator(".chosen")).to_have_count(0)
    assert page.url == start
    page.go_forward()
    page.go_forward()
    page.reload()
    assert chosen(page) == 6


@pytest.mark.parametrize("name", ["body", "image", "logits"])
def test_groups_inputs_and_outputs_have_addresses_too(show, network, name):
    page = show(router.view(network))
    box(page, name).click()
    page.reload()
    assert page.get_attribute(".box.chosen", "aria-label") == name


def test_an_address_of_no_op_chooses_nothing_and_does_not_trap_back(show, network):
    page = show(router.view(network), "#8")
    assert (page.locator(".chosen").count(), "#" in page.url) == (0, False)
    box(page, "flatten").click()
    page.evaluate("location.hash = '#__proto__'")
    expect(page.locator(".chosen")).to_have_count(0)
    page.go_back()
    assert chosen(page) == 7


def test_an_op_goes_by_its_position_and_its_panel_names_its_result(show, network):
    page = show(router.view(network), "#3")
    name = Printer(network).name(network.ops[3].outputs[0])
    assert f"tanh op #3 {name} = tanh(" in details(page)
    assert found(page, name) == ["#3", "#4"]


def test_from_a_linked_op_its_neighbours_are_a_key_or_two_away(show, network):
    page = show(router.view(network), "#4")
    for keys, index in (("Tab Tab Enter", 3), ("Tab Enter", 2), ("p", 1), ("c", 2), ("j j", 4), ("k", 3)):
        for key in keys.split():
            page.keyboard.press(key)
        assert chosen(page) == index
    page.keyboard.type("/#6\np")
    assert chosen(page) == 5


def test_the_keys_stop_at_the_ends(show, network):
    page = show(router.view(network))
    page.keyboard.type("pckjk")
    assert chosen(page) == 0
    page.keyboard.type("pp")
    assert page.get_attribute(".box.chosen", "aria-label") == "image"


def test_the_trail_names_the_groups_around_an_op_and_leads_to_them(show, network):
    page = show(router.view(network), "#3")
    assert page.locator("#trail button").all_inner_texts() == ["body", "block"]
    page.click("#trail >> text=body")
    assert details(page).startswith("body 5 ops")


def test_ops_of_the_name_come_before_ops_in_a_scope_of_the_name(show, transformer):
    page = show(router.view(transformer))
    assert found(page, "attention")[:13] == [*(f"#{12 * layer + 11}" for layer in range(12)), "#0"]
    page.keyboard.type("\n\n")
    assert chosen(page) == 23
    assert page.inner_text("#results [aria-current=true] .figure") == "#23"


def test_dotted_paths_match_scopes(show, transformer):
    page = show(router.view(transformer))
    second = [f"#{index}" for index in range(12, 24)]
    assert found(page, "encoder.layer.1.attention") == found(page, "encoder.layer[1].attention") == second
    assert found(page, "layer.1")[:13] == [*second, "#120"]


def test_the_rest_of_a_list_can_be_opened(show, transformer):
    page = show(router.view(transformer))
    assert len(found(page, "attention")) == 100
    page.get_by_role("button", name="and 44 more").press("Enter")
    assert page.locator("#results .figure").count() == 144
    assert page.locator(".more").count() == 0
    hundred_and_first = page.locator("#results .figure").nth(100).inner_text()
    page.keyboard.press("Enter")
    assert f"#{chosen(page)}" == hundred_and_first


def test_long_names_keep_their_ends(show):
    names = [f"encoder.{'very_long_module.' * 5}{end}" for end in ("weight", "bias")]
    page = show(router.view(router.capture(lambda x: dict.fromkeys(names, -x), ir.Spec((2,)))))
    for name in names:
        start, end = box(page, name).locator("text.name").text_content().split("…")
        assert (start[:3], end[-4:]) == (name[:3], name[-4:])
    line = page.locator("#summary .row b", has_text="weight")
    shown, whole = line.bounding_box(), line.locator("bdi").bounding_box()
    assert whole["width"] > shown["width"]
    assert whole["x"] + whole["width"] == pytest.approx(shown["x"] + shown["width"], abs=1)


def test_a_scope_that_is_nearly_the_whole_graph_starts_open(show):
    def model(x):
        for block in range(3):
            with router.scope(f"trunk/{block}"):
                x = ops.relu(ops.exp(x * 2 + 1))
        return -x

    assert boxes(show(router.view(router.capture(model, ir.Spec((2,)))))) == ["x", "0", "1", "2", "neg", "output"]


def test_many_ops_that_could_share_a_row_are_wrapped(show):
    page = show(router.view(router.capture(lambda x: [x + n for n in range(12)], ir.Spec((2,)))))
    heights = [round(middle(face)[1]) for face in page.locator(".op .face").all()]
    assert sorted(map(heights.count, set(heights))) == [4, 4, 4]
    assert "12 outputs" in text_of(page, "main")


def test_a_group_that_unfolds_wider_than_the_window_is_brought_into_it(show):
    def branches(x):
        with router.scope("wide"):
            x = ops.stack([x + n for n in range(4)])
        return -x

    page = show(router.view(router.capture(branches, ir.Spec((2,)))))
    box(page, "wide").click()
    frame, canvas = (page.locator(selector).bounding_box() for selector in (".frame", "#canvas"))
    assert canvas["x"] < frame["x"] < frame["x"] + frame["width"] < canvas["x"] + canvas["width"]
