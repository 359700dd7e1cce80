"""The row for recurrent layers. Its reference is PyTorch's layer, or its definition for options that PyTorch lacks."""

from typing import Any

import numpy as np

from runners.testing.draw import Draw
from runners.testing.reference import torch
from runners.testing.row import Arguments, Row, Samples, bad, zeros

_GATES = {"rnn": 1, "gru": 3, "lstm": 4}


def _samples(draw: Draw) -> Samples:
    batch = draw.batch

    def layer(cell: str, steps: int, units: int = 5, size: int = 5, *, is_bare: bool = False) -> Arguments:
        width = _GATES[cell] * units
        bare = {"x": draw(steps, batch, 7), "weight": draw(7, width) / 2, "hidden_weight": draw(size, width) / 2}
        rest = {"bias": draw(width), "hidden_bias": draw(width), "hidden": draw(batch, size)}
        rest |= {"memory": draw(batch, units)} if cell == "lstm" else {}
        return {name: draw.array(x) for name, x in (bare if is_bare else bare | rest).items()} | {"cell": cell}

    def lengths(*values: int, dtype: type = np.int64) -> Arguments:
        return {"lengths": np.resize(np.array(values, dtype), batch)}

    yield layer("lstm", 2)
    yield layer("lstm", 4) | lengths(2, 4) | {"peepholes": draw(3, 5), "reverse": True}
    yield layer("lstm", 3, 5, 4) | {"projection": draw(5, 4), "reverse": draw.flag()}
    yield layer("lstm", 3, is_bare=True) | {"activations": ("tanh", "relu", "sigmoid")}
    yield layer("lstm", 0)
    yield layer("gru", 4) | {"reverse": draw.flag()}
    yield layer("gru", 3) | lengths(0, 9, dtype=np.uint8) | {"reset_first": True}
    yield layer("gru", 1, is_bare=True)
    yield layer("rnn", 4) | lengths(3, -1, dtype=np.int32) | {"reverse": True}
    yield layer("rnn", 3, is_bare=True) | {"activations": ("relu",)}


def _recurrent(x: Any, cell: str, reverse: bool = False, lengths: Any = None, **layer: Any) -> list[Any]:
    """Each sequence goes through the layer alone, cut to its length."""
    (steps, batch, _), (size, width) = x.shape, layer["hidden_weight"].shape
    firsts = [layer.pop("hidden", x.new_zeros(batch, size))]
    firsts += [layer.pop("memory", x.new_zeros(batch, width // 4))] if cell == "lstm" else []
    layer = {"bias": x.new_zeros(width), "hidden_bias": x.new_zeros(width)} | layer
    advance = _by_definition if layer.keys() & {"peepholes", "activations", "reset_first"} else _by_pytorch
    out, lasts = x.new_zeros(steps, batch, size), [first.clone() for first in firsts]
    for row in range(batch):
        times = range(steps if lengths is None else min(int(lengths[row]), steps))
        state = [first[row] for first in firsts]
        for time in reversed(times) if reverse else times:
            state = advance(cell, x[time, row], state, **layer)
            out[time, row] = state[0]
        for last, value in zip(lasts, state, strict=True):
            last[row] = value
    return [out, *lasts]


def _by_pytorch(cell: str, x: Any, state: list[Any], **layer: Any) -> list[Any]:
    names = "weight", "hidden_weight", "bias", "hidden_bias", "projection"
    weights, firsts = [layer[name].t() for name in names if name in layer], [one[None, None] for one in state]
    function = {"rnn": torch.rnn_tanh, "gru": torch.gru, "lstm": torch.lstm}[cell]
    first = firsts if cell == "lstm" else firsts[0]
    _, *lasts = function(x[None, None], first, weights, True, 1, 0, True, False, False)
    return [last[0, 0] for last in lasts]


def _by_definition(cell: str, x: Any, state: list[Any], **layer: Any) -> list[Any]:
    """The formulas in ONNX's documents. Only a GRU that resets first comes here."""
    functions = [getattr(torch, name) for name in layer.get("activations", ("sigmoid", "tanh", "tanh"))]

    def gates(hidden: Any) -> Any:
        total = x @ layer["weight"] + layer["bias"] + hidden @ layer["hidden_weight"] + layer["hidden_bias"]
        return total.chunk(_GATES[cell])

    if cell == "rnn":
        return [functions[0](*gates(state[0]))]
    if cell == "gru":
        r, z = map(functions[0], gates(state[0])[:2])
        return [(1 - z) * functions[1](gates(r * state[0])[2]) + z * state[0]]
    (sigma, squash, show), (i, f, g, o), p = functions, gates(state[0]), layer.get("peepholes", (0, 0, 0))
    memory = sigma(f + p[1] * state[1]) * state[1] + sigma(i + p[0] * state[1]) * squash(g)
    return [sigma(o + p[2] * memory) * show(memory), memory]


_INVALID = [
    bad("rank 2", x=zeros(3, 7)),
    bad("weight is f32[20,7]", weight=zeros(20, 7)),
    bad("hidden_weight is f32[5,15]", hidden_weight=zeros(5, 15)),
    bad("no units", hidden_weight=zeros(0, 0)),
    bad("hidden_bias is f32[5]", hidden_bias=zeros(5)),
    bad("hidden is f32[1,2,5]", hidden=zeros(1, 2, 5)),
    bad("memory is f32[3,5]", memory=zeros(3, 5)),
    bad("lengths is i64[3]", lengths=zeros(3, dtype="i64")),
    bad("lengths f32[2] must be an integer", lengths=zeros(2)),
    bad("peepholes is f32[15]", peepholes=zeros(15)),
    bad("projection is f32[5,4]", projection=zeros(5, 4)),
    bad("only an lstm takes memory", cell="gru"),
    bad("only a gru", reset_first=True),
    bad("3 names", activations=("relu",)),
    bad("'gelu'", activations=("sigmoid", "gelu", "tanh")),
]

ROWS = [Row("recurrent", _samples, _recurrent, invalid=_INVALID)]
