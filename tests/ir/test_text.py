"""The printed form of a graph."""

import re

import numpy as np

import ir
import router
from ir.text import printable
from router import ops


def test_a_graph_prints_one_op_a_line(client):
    weight = client.tensor(np.ones((4, 3, 7, 7), np.float32), name="conv1.weight")

    def stem(x):
        with router.scope("stem"):
            x = ops.conv2d(x, weight, stride=2, padding=3)
        return ops.max_pool2d_with_indices(x, 3, stride=2, padding=1).output

    header, *lines = str(router.capture(stem, ir.Spec((1, 3, 16, 16), "f32"))).splitlines()
    code, comments = zip(*(re.split(r"\s+# ", line) for line in lines), strict=True)
    assert header == "graph(x: f32[1,3,16,16]) -> %2"
    assert code == (
        "  %1: f32[1,4,8,8] = conv2d(x, conv1.weight, stride=2, padding=3)",
        "  %2: f32[1,4,4,4], %3: i64[1,4,4,4] = max_pool2d_with_indices(%1, kernel_size=3, stride=2, padding=1)",
    )
    first = stem.__code__.co_firstlineno
    assert comments == (f"stem  test_text.py:{first + 2}", f"test_text.py:{first + 3}")


def test_the_text_does_not_depend_on_what_ran_before(dense):
    assert str(router.capture(dense.forward, dense.x)) == str(dense.graph)


def test_control_characters_are_escaped(client):
    name = "é\x1b[2J\n\u202e"
    weight = client.tensor([1.0], "f32", name=name)

    def program(params):
        with router.scope(name):
            return {name: params[name] + weight}

    lines = str(router.capture(program, {name: weight})).splitlines()
    assert [line.isprintable() for line in lines] == [True, True]
    assert printable(name) == r"é\x1b[2J\n\u202e"
