"""Runners that are made slow, or wrong, at some ops."""

import time

import numpy as np

import ir
from runners import NumpyRunner

_FUNCTIONS = {ir.ExpOpIr: np.exp, ir.TanhOpIr: np.tanh, ir.MatmulOpIr: np.matmul}


def planted(name, *, slow=(), wrong=(), seconds=0.03):
    """A NumPy runner that sleeps in the op classes `slow`, and is 1% off in `wrong`. `calls` lists what it ran."""
    kind = type(name, (NumpyRunner,), {"calls": []})

    @kind.kernel(*_FUNCTIONS)
    def kernel(op, *arrays):
        kind.calls.append(op.name)
        time.sleep(seconds * (type(op) in slow))
        return _FUNCTIONS[type(op)](*arrays) * np.float32(1.01 if type(op) in wrong else 1)

    return kind()
