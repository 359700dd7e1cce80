"""Graphs with state, made without PyTorch."""

import numpy as np

import ir
import router
from router import ops
from router.capturing import keep_state


def with_state(fn, start, *examples):
    """The graph of `fn(state, *inputs)`, which gives a result and the next state. `start` is a dict of arrays."""

    def forward(*inputs):
        state = inputs[0].client.tensors(start)
        result, following = fn(state, *inputs)
        for name in start:
            keep_state(state[name], following[name])
        return result

    return router.capture(forward, *examples)


def history(slots=4, width=3):
    """Writes each row that it is given to the next slot, and gives the sum of all slots."""

    def step(state, row):
        rows = ops.dynamic_update_slice(state["rows"], row[None], 0, state["count"])
        return rows.sum(0), {"rows": rows, "count": state["count"] + 1}

    start = {"rows": np.zeros((slots, width), np.float32), "count": np.array(0)}
    return with_state(step, start, ir.Spec(width))
