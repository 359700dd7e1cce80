"""Seeded random programs of views, writes in place and graph breaks, compiled and in PyTorch's eager mode."""

import random

import pytest
import torch

VIEWS = [
    "{x}[{i}]",
    "{x}[..., {i}]",
    "{x}[1:]",
    "{x}[..., ::2]",
    "{x}[:-1, 1:]",
    "{x}.transpose(0, -1)",
    "{x}.view(-1)",
    "{x}.reshape(2, -1)",
    "{x}.contiguous()",
    "{x}[None]",
    "{x}.squeeze()",
    "{x}.diagonal()",
    "{x}.detach()",
    "{x}.unbind()[{i}]",
    "{x}.chunk(2, -1)[{i}]",
    "{x}.narrow(0, {i}, 1)",
    "{x}.as_strided((2, 2), (3, 1))",
    "{x}.expand(2, *{x}.shape)",
    "{x}.unfold(0, 2, 1 + {i})",
]
VALUES = ["{x} * 2", "{x} + {y}", "{x}.clone()", "{x}.flip(0)", "{x}.sum(0)", "torch.cat([{x}, {y}])", "{x}.cumsum(-1)"]
WRITES = [
    "{x} += 1",
    "{x}.mul_(-1)",
    "{x}[{i}] = 7",
    "{x}[..., 1:] -= 2",
    "{x}[:1] = {y}.sum()",
    "{x}.copy_({y} + 1)",
    "{x}.add_({y} * 2)",
    "{x}[torch.tensor([{i}])] = {y}.max()",
    "{x}.clamp_(max=9)",
    "{x}.masked_fill_({x} > 5, 0)",
    "torch.neg({y} + 1, out={x}) if {x}.shape == {y}.shape else None",
]
LAYOUTS = ["{m}", "{m}.T", "{m}[1:]", "{m}[:, ::2]", "{m}[1]", "{m}[1:3, 1:]"]


def arguments(layouts, side):
    """Three views of two matrices, and then the matrices."""
    p, q = (torch.arange(start, start + side * side * 1.0).view(side, side).clone() for start in (0, -9))
    return [eval(layout, {"p": p, "q": q}) for layout in layouts], [p, q]


def program(seed, side=4):
    """Its source and its arguments' layouts. A line that eager mode refuses is left out."""
    rng = random.Random(seed)
    layouts = [rng.choice(LAYOUTS).format(m=rng.choice("pq")) for _ in range(3)]
    names, lines = ["a", "b", "c"], []
    scope = {"torch": torch, **dict(zip(names, arguments(layouts, side)[0], strict=True))}
    while len(lines) < 12:
        kind = rng.choices([VIEWS, VALUES, WRITES, ["torch._dynamo.graph_break()"]], [5, 3, 5, 1.5])[0]
        line = rng.choice(kind).format(x=rng.choice(names[-4:]), y=rng.choice(names), i=rng.randrange(2))
        name = f"v{len(lines)}" if kind in (VIEWS, VALUES) else None
        try:
            exec(line := f"{name} = {line}" if name else line, scope)
        except (RuntimeError, IndexError):
            continue
        lines.append(line)
        names += [name] if name else []
    return "\n    ".join(["def function(a, b, c):", *lines, f"return {', '.join(names[3:] or names)},"]), layouts


def outcome(function, layouts, side):
    """The results and the arguments' memory, also after a write to each result, which shows what it is a view of."""
    views, memories = arguments(layouts, side)
    results = function(*views)
    seen = [[one.clone() for one in (*results, *memories)]]
    for result in filter(torch.Tensor.numel, results):
        result[(0,) * result.ndim] += 100
    return [*seen, [*results, *memories]]


def check(seed, dynamic, sides):
    source, layouts = program(seed)
    exec(source, scope := {"torch": torch})
    compiled = torch.compile(scope["function"], backend="opstream", dynamic=dynamic)
    for side in sides:
        try:
            expected = outcome(scope["function"], layouts, side)
        except RuntimeError:  # It does not suit that size.
            assert side != sides[0]
            continue
        found = outcome(compiled, layouts, side)
        torch.testing.assert_close(found, expected, msg=lambda text: f"{source}\n{layouts}\n{text}")


@pytest.mark.filterwarnings("ignore:.*runs it in PyTorch")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(8, 60))])
def test_a_random_program_gives_eager_modes_results(seed, dynamic):
    check(seed, dynamic, [4, 4, 6] if dynamic else [4, 4])
