"""Each op remembers the user's line and scope."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePath

import pytest

import ir
import router
from router import ops

SPEC = ir.Spec((2,), "f32")


def scopes(fn):
    return [op.origin.scope for op in router.capture(fn, SPEC).ops]


def test_functions_operators_and_methods_point_at_the_users_line():
    def program(x):
        x = ops.relu(x)
        x = 1 + x
        return x.sum()

    first = inspect.getsourcelines(program)[1]
    origins = [op.origin for op in ir.loads(ir.dumps(router.capture(program, SPEC))).ops]
    assert [origin.line - first for origin in origins] == [1, 2, 3]
    assert {PurePath(origin.file).name for origin in origins} == {"test_origins.py"}
    assert not any(PurePath(origin.file).is_absolute() for origin in origins)


def test_scopes_nest():
    def program(x):
        with router.scope("block"):
            with router.scope("conv"):
                x = -x
            x = -x
        return -x

    assert scopes(program) == ["block/conv", "block", ""]


def test_an_error_ends_a_scope():
    def program(x):
        with pytest.raises(ir.InvalidOpError), router.scope("failed"):
            x.reshape((3,))
        return -x

    assert scopes(program) == [""]


def test_a_scope_belongs_to_its_thread():
    with router.scope("main"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(scopes, lambda x: -x).result() == [""]


def test_an_origin_takes_no_part_in_equality():
    (here,) = ir.loads(ir.dumps(router.capture(lambda x: -x, SPEC))).ops
    (there,) = ir.loads(ir.dumps(router.capture(lambda x: -x, SPEC))).ops
    assert here.origin.line != there.origin.line
    assert here == there
    assert hash(here) == hash(there)
