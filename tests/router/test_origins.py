"""Each op remembers the user's line and scope."""

import asyncio
import contextvars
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


def test_a_thread_that_inherits_the_context_has_no_scope():
    """Free-threaded Python gives each new thread a copy of its starter's context."""

    def scopes():
        with router.scope("own"):
            graph = router.capture(lambda x: x + 1, 1.0)
        return graph.ops[0].origin.scope

    with router.scope("starter"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(contextvars.copy_context().run, scopes).result() == "own"
        assert scopes() == "starter/own"


def test_coroutines_keep_their_own_scopes():
    async def scope_of(name):
        with router.scope(name):
            await asyncio.sleep(0)
            return router.capture(lambda x: x + 1, 1.0).ops[0].origin.scope

    async def both():
        return await asyncio.gather(scope_of("a"), scope_of("b"))

    assert asyncio.run(both()) == ["a", "b"]
