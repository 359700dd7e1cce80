"""A tensor where Python or NumPy expects a number or an array."""

import math
import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ir
import router

A = np.float32([[1, -2], [3, 4.5]])
N = np.int32([[12, -7], [3, 40]])


def cases(text):
    """A test for each expression in `x`, which is evaluated with a tensor, and with the same value without us."""
    return pytest.mark.parametrize("expression", [part.strip() for part in text.replace("\n", ";").split(";")])


def evaluate(expression, x):
    return eval(expression, {"np": np, "math": math, "operator": operator, "A": A, "N": N, "x": x})


@cases("""f'{x:.2f}'; f'{x:>9.1e}'; round(x); round(x, 1); math.floor(x); math.ceil(x); math.trunc(x); '%.1f' % x""")
def test_one_element_does_for_a_number(client, expression):
    for tensor in (client.tensor(np.float32(-2.75)), client.tensor([[-2.75]])):
        assert repr(evaluate(expression, tensor)) == repr(evaluate(expression, -2.75))


@cases("f'{x:,d}'; hex(x); range(x); 'abc'[x - 2**60]; math.floor(x); math.ceil(x)")
def test_an_integer_does_for_an_index_and_keeps_every_digit(client, expression):
    assert evaluate(expression, client.tensor(2**60 + 1)) == evaluate(expression, 2**60 + 1)


@cases(
    """np.sum(x); np.sum(a=x, axis=1, keepdims=True); np.mean(x, 0); np.max(x); np.min(x); np.prod(x); np.var(x, ddof=1)
    np.all(x); np.any(x); np.ptp(x); np.moveaxis(x, 0, 1); np.sum(A, where=x > 0); np.argmax(x); np.clip(x, 0, 2)
    np.concatenate([x, A]); np.where(x > 0, x, 0); np.allclose(A, x); np.average(A, weights=x); np.linalg.norm(x)
    np.exp(x); np.isnan(x); np.maximum(x, 0); np.maximum(A, -x); np.add(x, A); np.add.reduce(x); np.add.outer(A, x)
    np.exp(x, out=A.copy()); operator.iadd(A.copy(), x); np.modf(x)[0]; 4.5 in x; 7 in x; None in x"""
)
def test_numpy_gives_its_own_result(client, expression):
    found, expected = evaluate(expression, client.tensor(A)), evaluate(expression, A)
    assert type(found) is type(expected)
    assert_array_equal(found, expected, strict=True)


@cases(
    """A + x; A - 2 * x; A * x; A / (x + 1); A // (x + 1); A % (x + 1); abs(A) ** (x * 0); A.T @ x; divmod(A, x + 1)[1]
    A.T < x; A.T <= x; A.T > x; A.T >= x; A.T == x; A.T != x; (A > 2) & (x > 0); (A > 2) | (x < 0); (A > 2) ^ (x > 0)
    np.float32(2) - x; np.float64(2) < x; np.int64(3) == x; +x; divmod(x, 2)[0]; divmod(7, x)[1]; (x > 0) ^ (x > 2)
    np.flip(x, 1); np.squeeze(x[None]); np.squeeze(x[None, None], 0); x * np.size(x) * np.ndim(x) * np.shape(x)[0]"""
)
def test_operators_and_shapes_read_nothing(client, expression):
    graph = router.capture(lambda x: evaluate(expression, x), A)
    assert_array_equal(client.run(graph, A).numpy(), evaluate(expression, A), strict=True)


@cases(
    """x & 6; 6 & x; N | x; x | N; x ^ 5; N ^ x; ~x; x << 2; 1 << x; N << x; x >> 1; -64 >> x; N >> x; x << 32; x >> -1
    ~(x > 0); True & (x > 0)"""
)
def test_operators_on_integers_work_on_their_bits(client, expression):
    graph = router.capture(lambda x: evaluate(expression, x), N.T)
    assert_array_equal(client.run(graph, N.T).numpy(), evaluate(expression, N.T), strict=True)


def test_an_array_on_the_left_keeps_the_users_line():
    assert router.capture(lambda x: A + x, A).ops[0].origin.file == "test_tensor.py"


def test_a_numpy_scalar_on_the_left_is_a_number_of_any_dtype(client):
    assert_array_equal((np.float64(2) * client.tensor(A)).numpy(), A * 2, strict=True)


@cases("np.sum(x); np.exp(x); f'{x.sum():.1f}'; round(x.sum()); range(x.argmax())")
def test_what_reads_cannot_be_captured(expression):
    with pytest.raises(router.CaptureError, match="was read during a capture, at <string>:1"):
        router.capture(lambda x: evaluate(expression, x), A)


def test_formatting_without_a_spec_reads_nothing(client):
    assert f"{client.ones(()) + 1}" == "<Tensor f32[]>"
    assert client.stats().ops_executed == 0


@cases(
    """operator.setitem(x, 0, 1); operator.delitem(x, 0); np.copyto(x, 1); np.fill_diagonal(x, 0); np.put(x, 0, 1)
    np.exp(A, out=x); np.exp(A, x); np.add.at(x, 0, 1); np.cumsum(A, 0, out=x)"""
)
def test_writing_to_a_tensor_is_refused(client, expression):
    with pytest.raises(ir.InvalidOpError, match="immutable"):
        evaluate(expression, client.tensor(A))


@cases("f'{x:.2f}'; round(x); range(x.sum()); range(x.argmax(0)); len(x.sum()); x ^ x")
def test_a_tensor_that_cannot_serve_is_named(client, expression):
    with pytest.raises(ir.InvalidOpError, match=r"f32\[|i64\[|0-d"):
        evaluate(expression, client.tensor(A))
