import concurrent.futures
import gc
import warnings
import weakref

import numpy as np
import pytest

import ir
import router
from router import Client, ops
from router.jitting import CAPTURES_BEFORE_WARNING, MAX_SIGNATURES


def counted(fn):
    def wrapper(x, option=None):
        wrapper.calls += 1
        return fn(x, option)

    wrapper.calls = 0
    return wrapper


def test_one_capture_for_each_signature(client):
    fn = counted(lambda x, _: x * 2)
    fast = router.jit(fn, client=client)
    for x, calls in [(np.ones(2), 1), (client.tensor([3.0, 4.0]), 1), (np.ones(3), 2), (np.ones(2, "f4"), 3)]:
        assert fast(x).tolist() == fast(x=x).tolist() == (np.asarray(x) * 2).tolist()
        assert fn.calls == calls


def test_a_number_is_an_input(client):
    fn = counted(lambda x, rate: x - x * rate)
    fast, x = router.jit(fn), client.tensor([8.0], "f32")
    assert [fast(x, rate).item() for rate in (0.5, 0.25, np.float32(0.75), np.float64(1))] == [4, 6, 2, 0]
    assert fast(x, 0.5).dtype == "f32"
    assert fn.calls == 1


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, a, n: x * a,
        lambda x, a, n: a / x + n,
        lambda x, a, n: x / (1 - 0.9**n) * (n / 2),
        lambda x, a, n: x * (n + 1) ** -2,
        lambda x, a, n: x > a,
        lambda x, a, n: ops.clamp(x, a, n),
        lambda x, a, n: ops.where(x > 1, a, x),
        lambda x, a, n: ops.where(x > 1, a, 0.0),
        lambda x, a, n: ops.scatter(x, 0, [1], a),
        lambda x, a, n: ops.cast(x, "i8") * 30 // n,
        lambda x, a, n: ops.dynamic_slice(x, 0, n - 2, 2) * -a,
    ],
)
def test_a_number_acts_as_it_does_without_jit(client, fn, dtype):
    arguments = client.tensor([1, 0.5, 3, 2], dtype), 0.999, 3
    eager, jitted = fn(*arguments), router.jit(fn)(*arguments)
    assert jitted.dtype == eager.dtype
    np.testing.assert_array_equal(jitted.numpy(), eager.numpy())


def test_a_number_is_not_rounded_to_half_precision_first(client):
    assert router.jit(lambda x, a: x * a)(client.tensor([255], "bf16"), 0.9979).item() == 254
    assert router.jit(lambda x, a: x < a)(client.tensor([255], "u8"), 300).item()


def test_a_number_that_is_returned_is_a_number_still(client):
    fn = counted(lambda x, step: (x * 0.5**step, step + 1))
    fast, x, step = router.jit(fn), client.tensor([64.0], "f32"), 1
    for _ in range(3):
        x, step = fast(x, step)
    assert (x.item(), x.dtype, range(step), fn.calls) == (1, "f32", range(4), 1)
    assert repr(step) == repr(client.tensor(4))


def test_a_condition_on_numbers_alone_keeps_their_precision(client):
    fast = router.jit(lambda x, step: x * ops.where(step < 5, 0.1, 0.01))
    assert [fast(client.tensor(1.0), step).item() for step in (1, 9)] == [0.1, 0.01]


@pytest.mark.parametrize(
    "fn", [lambda x, n: x if n else -x, lambda x, n: x * len(range(n)), lambda x, n: x.sum(n), lambda x, n: x[:n]]
)
def test_a_number_that_python_needs_must_be_static(client, fn):
    x = client.tensor(np.ones((2, 2)))
    with pytest.raises(ir.OpstreamError, match="jit's static"):
        router.jit(fn)(x, 1)
    assert router.jit(fn, static="n")(x, 1).tolist() == fn(x, 1).tolist()


def test_a_fraction_does_not_meet_integers(client):
    with pytest.raises(ir.InvalidOpError, match=r"mul: a float .* may not fit i64\[1\]"):
        router.jit(lambda x, a: x * a)(client.tensor([1]), 0.5)


def test_static_values_are_told_apart_exactly(client):
    fn = counted(lambda x, option: x)
    fast = router.jit(fn, static=["option"])
    for option in [0.0, -0.0, 1, True, 1.0, (1,), [True], float("nan")] * 2:
        fast(client.tensor(1.0), option)
    assert fn.calls == 8


def test_the_cache_is_bounded_and_repeated_capturing_warns_once(client):
    fn = counted(lambda x, _: x + 1)
    fast = router.jit(fn, client=client)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for size in [*range(MAX_SIGNATURES), 0, MAX_SIGNATURES, 0]:
            fast(np.ones(size))
        assert fn.calls == MAX_SIGNATURES + 1
        fast(np.ones(1))
    assert fn.calls == MAX_SIGNATURES + 2
    (warning,) = caught
    assert f"captured {CAPTURES_BEFORE_WARNING + 1} times, this time because of a change in 'x'" in str(warning.message)
    assert warning.filename == __file__


def test_it_runs_where_its_tensors_are(client):
    weight = client.tensor([2.0])
    with Client() as other:
        assert router.jit(lambda x: x + 1)(other.tensor([1.0])).client is other
        assert router.jit(lambda x: x * weight)(np.ones(1)).client is client
        assert router.jit(lambda x: x * weight, client=other)(np.ones(1)).tolist() == [2]
        with pytest.raises(ir.InvalidOpError, match=r"\.to\(client\)"):
            router.jit(lambda x: x, client=other)(weight)
    assert (router.jit(ops.neg)(np.ones(1)) + router.jit(ops.abs)([[3.0]])).item() == 2


def test_jit_and_grad_nest_either_way(client):
    def loss(x, power):
        return ops.sum(x**power)

    x = client.tensor([1.0, 2.0])
    for gradient in (
        router.jit(router.grad(loss)),
        router.grad(router.jit(loss)),
        router.jit(router.jit(router.grad(loss))),
    ):
        assert [gradient(x, power).tolist() for power in (2, 3)] == [[2, 4], [3, 12]]
    assert router.jit(router.grad(loss, 1))(x, 2.0).item() == pytest.approx(4 * np.log(2))


def test_methods_decorators_and_scopes():
    class Layer:
        factor = 3

        @router.jit(static="self")
        def scale(self, *parts, **named):
            return (parts[0] + parts[1] - named["less"]) * self.factor

    layer, x = Layer(), np.ones(1)
    assert layer.scale(x, x * 5, less=x * 2).item() == 12
    with Client("numpy", routes={"scope:far": "torch"}) as client:
        x = client.tensor(x)
        layer.scale(x, x, less=x).item()
        assert client.stats().moved_bytes == 0
        with router.scope("far"):
            layer.scale(x + 0, x, less=x).item()
        assert client.stats().moved_bytes > 0


def test_threads_share_one_capture(client):
    fn = counted(lambda x, a: x * a)
    fast, x = router.jit(fn), client.tensor(2.0)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda a: fast(x, a).item(), range(40))) == list(range(0, 80, 2))
    assert fn.calls == 1


def test_the_cache_keeps_no_argument_alive(client):
    fast, x = router.jit(lambda x: x + 1), client.tensor(1.0)
    fast(x)
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: router.jit(ops.gelu)(np.ones(1), "tanh"), r"jit\(gelu, static=\['approximate'\]\)"),
        (lambda: router.jit(ops.gelu, static=["aproximate"]), "static names 'aproximate'"),
        (lambda: router.jit(ops.gelu, static=[1]), "static names 1"),
        (lambda: router.jit(ops.gelu, static="x")(np.ones(1)), "must be hashable"),
        (lambda: router.jit(ops.gelu)(), "missing a required argument"),
        (lambda: router.jit(ops.gelu, client="torch"), "must be a Client"),
        (lambda: router.jit(3), "takes a function"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ir.OpstreamError, match=message):
        call()
