"""Steps, and forward and backward passes."""

import re

import numpy as np
import pytest

import ir
import router
from ir.op import stamp
from router import ops
from tests.router.tools.view.pages import box, boxes, details, found, look, middle


def loss(weights, x):
    for layer, weight in enumerate(weights):
        with router.scope(f"layer{layer}"):
            x = ops.tanh(x @ weight)
    return x.sum()


@pytest.fixture
def gradient():
    return router.capture(router.grad(loss), [ir.Spec((2, 2))] * 5, np.ones((2, 2), np.float32))


def test_a_gradient_graph_opens_on_the_layers_of_each_pass_in_one_column(show, gradient):
    page = show(router.view(gradient))
    assert page.locator(".heading").all_text_contents() == ["forwardforward", "backwardbackward"]
    layers = [f"layer{layer}" for layer in range(5)]
    assert [name for name in boxes(page) if name in layers] == layers + layers[::-1]
    across, down = zip(*map(middle, page.locator(".face").all()), strict=True)
    assert max(across) - min(across) < 1
    assert list(down) == sorted(down)


def test_backward_ops_look_different_and_say_so(show, gradient):
    page = show(router.view(gradient), "#0")
    assert "pass forward" in details(page)
    backward = {f"#{index}" for index, op in enumerate(gradient.ops) if op.origin.backward}
    assert set(found(page, "backward")) == backward
    page.keyboard.press("Enter")
    assert "pass backward" in details(page)
    assert page.text_content(".box.chosen .tag") == "backward"
    assert box(page, "layer1").first.locator(".tag").count() == 0
    assert box(page, "layer1").last.locator(".tag").text_content() == "backward"
    assert look(page.locator(".frame").first, "stroke") != look(page.locator(".frame").last, "stroke")


def test_a_link_between_passes_is_drawn_for_the_chosen_box(show, gradient):
    page = show(router.view(gradient))
    assert page.locator(".distant").count() == 0
    page.keyboard.type("/#5\n")  # The tanh of layer2, which the backward passes of layer2 and layer3 read.
    ends = page.locator(".distant").evaluate_all(
        "links => links.map((link) => link.getPointAtLength(1e9).matrixTransform(link.getScreenCTM()).y)"
    )
    readers = [middle(box(page, name).last.locator(".face"))[1] for name in ("layer3", "layer2")]
    assert ends == pytest.approx(readers, abs=1)


def test_hundreds_of_steps_are_folded_into_runs_of_steps(show):
    graph = router.capture(lambda x: [x + n for n in range(200)], ir.Spec((2,)))
    for index, op in enumerate(graph.ops):
        stamp(op, ir.Origin("serve.py", 3, step=index + 1))
    page = show(router.view(graph))
    assert boxes(page) == ["x", *(f"steps {first}\N{EN DASH}{first + 24}" for first in range(1, 200, 25)), "outputs"]
    assert found(page, "step 17") == ["#16"]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Three steps of training, each with an op that has no rule."""
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Hardtanh(), torch.nn.Linear(4, 3))
    optimizer = torch.optim.AdamW(model.parameters())
    path = tmp_path_factory.mktemp("recording") / "run.ops"
    with router.record_torch(path):
        for _ in range(3):
            optimizer.zero_grad()
            logits = model(torch.ones(2, 4))
            torch.nn.functional.cross_entropy(logits, torch.multinomial(logits.softmax(1), 1)[:, 0]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1e9)
            optimizer.step()
    return ir.load(path), model


def test_a_recording_opens_on_its_steps_and_a_step_on_its_passes(show, recording):
    page = show(router.view(recording[0]))
    assert [name for name in boxes(page) if "step" in name] == ["step 1", "step 2", "step 3"]
    assert page.locator(".box.op").count() == 0
    box(page, "step 2").click()
    assert boxes(page)[:5] == ["step 1", "forward", "backward", "after backward", "step 3"]
    box(page, "backward").click()
    assert not [name for name in boxes(page) if "<" in name]  # Such as <hardtanh>, which is no module.
    box(page, "backward").click()
    box(page, "after backward").click()
    clipping, update = (int(name.removeprefix("test_training.py:")) for name in boxes(page)[3:5])
    assert update == clipping + 1
    assert len(found(page, "aten.multinomial(")) == 3
    assert page.locator("#results .when").all_inner_texts() == ["step 1", "step 2", "step 3"]


def test_a_stand_in_says_that_it_is_one(show, recording):
    page = show(router.view(recording[0]))
    page.locator("#summary section", has_text="Stand-ins").locator(".row").first.click()
    assert page.get_attribute(".box.chosen", "aria-label") == "aten.multinomial"
    assert page.text_content(".box.chosen .tag") == "stand-in"
    assert "results that PyTorch computed" in details(page)


def test_a_recording_shows_the_gradient_that_pytorch_had(show, recording):
    graph, model = recording
    page = show(router.view(graph, values=True))
    page.keyboard.type("/step 3 gradient of 2.bias\n")
    low, high = re.search(r"Result range (\S+) to (\S+) .*? origin stored", details(page)).groups()
    assert [float(low), float(high)] == pytest.approx([float(end) for end in model[2].bias.grad.aminmax()], rel=1e-3)
