"""Rows for matrix products."""

from collections.abc import Callable
from typing import Any

from runners.testing.draw import Draw
from runners.testing.reference import functional, gradient, torch
from runners.testing.row import NUMBERS, Row, Samples, bad, zeros


def _layers(*names: str) -> Callable[[Draw], Samples]:
    def samples(draw: Draw) -> Samples:
        batch = draw.batch
        layers = [(batch, 5, 3), (7, 4), (batch, *draw.sizes(4, 1, 7)), (3, batch, 4), (batch, 300, 9)]
        for *lead, inner, outer in layers:
            tensors = {"x": draw(*lead, inner), "weight": draw(inner, outer), "output_grad": draw(*lead, outer)}
            tensors |= {"bias": draw(outer)} if lead else {}
            yield {name: tensors[name] for name in names if name in tensors}

    return samples


def _linear(x: Any, weight: Any, bias: Any = None) -> Any:
    return functional.linear(x, weight.T, bias)


def _x_backward(weight: Any, output_grad: Any) -> Any:
    x = weight.new_zeros(*output_grad.shape[:-1], len(weight))
    return gradient(_linear, "x")(output_grad, x=x, weight=weight)


def _weight_backward(x: Any, output_grad: Any) -> Any:
    return gradient(_linear, "weight")(output_grad, x=x, weight=x.new_zeros(x.shape[-1], output_grad.shape[-1]))


def _bias_backward(output_grad: Any) -> Any:
    weight = torch.eye(output_grad.shape[-1], dtype=output_grad.dtype)
    return gradient(_linear, "bias")(output_grad, x=output_grad, weight=weight, bias=weight[0].clone())


def _vectors(draw: Draw) -> Samples:
    yield {"lhs": draw(draw.batch, 3), "rhs": draw(draw.batch, 3)}
    yield {"lhs": draw(draw.batch, 3, 1), "rhs": draw(1, 3, 4), "dim": 1}
    yield {"lhs": draw(3), "rhs": draw(3), "dim": 0}


def _products(draw: Draw) -> Samples:
    rows, inner, columns = draw.sizes(3, 1, 9)
    for lhs, rhs in (
        ((draw.batch, 5), (5, 3)),
        ((draw.batch, 1, rows, inner), (3, inner, columns)),
        ((draw.batch, rows, inner), (inner, columns)),
        ((inner,), (draw.batch, inner, columns)),
        ((rows, inner), (inner,)),
        ((inner,), (inner,)),
        ((rows, draw.batch), (draw.batch, columns)),
    ):
        yield {"lhs": draw(*lhs), "rhs": draw(*rhs)}


ROWS = [
    Row(
        "linear",
        _layers("x", "weight", "bias"),
        _linear,
        invalid=[
            bad("transpose", weight=zeros(3, 5)),
            bad("rank 0", x=zeros()),
            bad("rank 3", weight=zeros(1, 5, 3)),
            bad("f32[5]", bias=zeros(5)),
        ],
    ),
    Row(
        "linear_x_backward",
        _layers("weight", "output_grad"),
        _x_backward,
        invalid=[bad("f32[2,5]", output_grad=zeros(2, 5)), bad("rank 1", weight=zeros(3))],
    ),
    Row(
        "linear_weight_backward",
        _layers("x", "output_grad"),
        _weight_backward,
        invalid=[bad("f32[4,3]", output_grad=zeros(4, 3)), bad("rank 0", x=zeros())],
    ),
    Row("linear_bias_backward", _layers("output_grad"), _bias_backward, invalid=[bad("rank 0", output_grad=zeros())]),
    Row(
        "matmul",
        _products,
        lambda lhs, rhs: lhs @ rhs,
        NUMBERS,
        [
            bad("4 rows", rhs=zeros(4, 3)),
            bad("rank 0", lhs=zeros()),
            bad("[3]", lhs=zeros(2, 2, 5), rhs=zeros(3, 5, 1)),
        ],
    ),
    Row(
        "cross",
        _vectors,
        lambda lhs, rhs, dim=-1: torch.linalg.cross(lhs, rhs, dim=dim),
        NUMBERS,
        [bad("3 elements", dim=0), bad("rank 1", rhs=zeros(3)), bad("broadcast", rhs=zeros(4, 3)), bad("dim 2", dim=2)],
    ),
]
