"""A user's own op, with nothing but the public interface of docs/custom-ops.md."""

import itertools

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ir
import router
import runners
from router import Client, ops
from tests.servers import serving

X = np.array([[0.5, -1.25, 2.0], [1.5, 0.25, -0.75]])
W = np.array([0.75, -2.0, 1.5])
_numbers = itertools.count()


def call(op_class, *tensors, options=()):
    client = tensors[0].client
    results = client.register(op_class.create(*(x.ir for x in tensors), *options, client.create_empty_handle))
    return results[0] if len(results) == 1 else results


def like(x, new):
    return ir.TensorIr(new(), x.shape, x.dtype)


def new_op(inputs=1, outputs=1):
    """An op class with no rules, whose outputs are like its first input."""
    fields = dict.fromkeys("xyz"[:inputs], ir.TensorIr) | {f"out{n}": ir.Output for n in range(outputs)}

    def create(cls, *arguments):
        *tensors, new = arguments
        return cls(*tensors, *(like(tensors[0], new) for _ in range(outputs)))

    body = {"__annotations__": fields, "__module__": __name__, "create": classmethod(create)}
    return attrs.frozen(type(f"Mine{next(_numbers)}OpIr", (ir.OpIr,), body))


def differences(function, x, step=1e-6):
    """The gradient of a NumPy function, by central differences."""
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + one) - function(x - one)) / (2 * step) for one in steps], x.shape)


@attrs.frozen
class PolarOpIr(ir.OpIr):
    """Has a decomposition, and nothing else."""

    radius: ir.TensorIr
    angle: ir.TensorIr
    turn: float
    re: ir.Output
    im: ir.Output

    @classmethod
    def create(cls, radius, angle, turn, new):
        return cls(radius, angle, float(turn), like(radius, new), like(radius, new))


@ir.decomposition(PolarOpIr)
def decompose_polar(build, op):
    angle = build(ir.AddOpIr, op.angle, op.turn)
    return [build(ir.MulOpIr, op.radius, build(wave, angle)) for wave in (ir.CosOpIr, ir.SinOpIr)]


def polar(radius, angle):
    return call(PolarOpIr, radius, angle, options=[0.5])


def polar_in_numpy(radius, angle):
    return radius * np.cos(angle + 0.5), radius * np.sin(angle + 0.5)


def check_polar(client, dtype=np.float32, tolerance=1e-6):
    x, w = X.astype(dtype), W.astype(dtype)
    for results in (polar(client.tensor(x), client.tensor(w)), client.run(router.capture(polar, x, w), x, w)):
        for found, expected in zip(results, polar_in_numpy(X, W), strict=True):
            assert found.numpy().dtype == dtype
            assert_allclose(found.numpy(), expected, rtol=tolerance)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("runner", ["numpy", "numba", "torch", "onnxruntime"])
def test_a_decomposition_runs_on_every_runner(runner, strict):
    with Client(runner, strict=strict) as client:
        check_polar(client)
        check_polar(client, np.float16, 2.0**-11)  # Rounded once.


def test_a_decomposition_is_routed_and_served():
    with Client("numpy", routes={"polar": "torch"}, strict=True) as client:
        check_polar(client)
        assert [row.runner for row in client.explain(router.capture(polar, X, W))] == ["torch"]
    with serving(runners.NumpyRunner()) as server, Client(str(server.address), strict=True) as client:
        check_polar(client)


def test_a_decomposition_is_exported():
    from onnx.reference import ReferenceEvaluator

    x, w = X.astype(np.float32), W.astype(np.float32)
    model = router.to_onnx(router.capture(polar, x, w))
    assert_allclose(ReferenceEvaluator(model).run(None, {"radius": x, "angle": w}), polar_in_numpy(X, W), rtol=1e-6)


def check_gradients(function, in_numpy):
    """First and second derivatives of a function of X and W with two results, live and through jit."""

    def loss_of(function):
        return lambda x, w: (lambda a, b: (a * a * b + b).sum())(*function(x, w))

    loss, expected = loss_of(function), loss_of(in_numpy)
    for gradient in (router.grad(loss, (0, 1)), router.jit(router.grad(loss, (0, 1)))):
        by_x, by_w = gradient(X, W)
        assert_allclose(by_x.numpy(), differences(lambda x: expected(x, W), X), atol=1e-7)
        assert_allclose(by_w.numpy(), differences(lambda w: expected(X, w), W), atol=1e-7)
    second = router.grad(lambda w, x: router.grad(loss)(x, w).sum())(W, X)
    mixed = differences(lambda w: differences(lambda x: expected(x, w), X, 1e-4).sum(), W, 1e-4)
    assert_allclose(second.numpy(), mixed, atol=1e-4)


def test_gradients_through_a_decomposition(client):
    check_gradients(polar, polar_in_numpy)


@pytest.mark.parametrize("widen", [False, True])
def test_a_gradient_rule_with_two_outputs_and_a_broadcast_that_calls_its_own_op(client, widen):
    op_class = new_op(2, 2)
    runners.NumpyRunner.kernel(op_class)(lambda op, x, y: polar_in_numpy(x, y))

    @router.gradient_rule(op_class, widen=widen)
    def rule(op, grads, outs, radius, angle):
        cos, sin = call(op_class, ops.ones_like(radius), angle)
        return grads[0] * cos + grads[1] * sin, grads[1] * outs[0] - grads[0] * outs[1]

    check_gradients(lambda x, w: call(op_class, x, w), polar_in_numpy)
    x, w = X.astype(np.float16), W.astype(np.float16)
    by_w = router.grad(lambda w, x: call(op_class, x, w)[1].sum())(w, client.tensor(x)).numpy()
    assert by_w.dtype == np.float16
    assert_allclose(by_w, polar_in_numpy(X, W)[0].sum(0), atol=2e-3)


def test_a_rule_comes_before_the_decomposition_and_none_is_zero(client):
    op_class = new_op(2)
    ir.decomposition(op_class)(lambda build, op: build(ir.MulOpIr, op.x, op.y))
    router.gradient_rule(op_class)(lambda op, grad, out, x, y: (grad * 7, None))
    by_x, by_w = router.grad(lambda x, w: call(op_class, x, w).sum(), (0, 1))(X, W)
    assert (by_x.tolist(), by_w.tolist()) == ([[7] * 3] * 2, [0] * 3)


@pytest.mark.parametrize("has_rule", [False, True])
def test_a_list_of_inputs_and_absent_fields(client, has_rule):
    @attrs.frozen
    class WeightedOpIr(ir.OpIr):
        parts: tuple[ir.TensorIr, ...]
        bias: ir.TensorIr | None
        out: ir.Output
        extra: ir.OptionalOutput

        @classmethod
        def create(cls, parts, bias, new):
            return cls(tuple(parts), bias, like(parts[0], new), None)

    @ir.decomposition(WeightedOpIr)
    def decompose(build, op):
        return build(ir.AddOpIr, op.parts[0], build(ir.MulOpIr, op.parts[1], 3)), None

    if has_rule:
        router.gradient_rule(WeightedOpIr)(lambda op, grads, outs, parts, bias: ([grads[0], grads[0] * 3], None))

    def loss(a, b):
        return client.register(WeightedOpIr.create([a.ir, b.ir], None, client.create_empty_handle))[0].sum()

    value, (by_a, by_b) = router.value_and_grad(loss, (0, 1))(W, 2 * W)
    assert (value.item(), by_a.tolist(), by_b.tolist()) == (7 * W.sum(), [1] * 3, [3] * 3)


def _pooled(build, op):
    options = ir.MaxPoolOptions(kernel_size=3, stride=1, padding=1)
    return build(ir.MaxPool1dOpIr, op.x, options)


@pytest.mark.parametrize(
    ("rule", "in_numpy"),
    [
        (lambda build, op: build.many(ir.TopkOpIr, op.x, 3, -1, False)[0], np.sort),
        (_pooled, lambda x: np.stack([x[..., :2].max(-1), x.max(-1), x[..., 1:].max(-1)], -1)),
        (lambda build, op: build(ir.SignOpIr, op.x), np.sign),
        (lambda build, op: build(ir.StopGradientOpIr, op.x), lambda x: 0 * x),
        (lambda build, op: op.x, lambda x: x),
        (lambda build, op: build.many(PolarOpIr, op.x, op.x, 0.5)[1], lambda x: polar_in_numpy(x, x)[1]),
    ],
    ids=["one of two outputs", "max pool", "zero gradient", "stop_gradient", "its input", "another custom op"],
)
def test_gradients_through_a_decomposition_that_ends_in(client, rule, in_numpy):
    op_class = new_op()
    ir.decomposition(op_class)(rule)
    found = router.grad(lambda x: (call(op_class, x) * W).sum())(X[None])
    assert_allclose(found.numpy(), differences(lambda x: (in_numpy(x) * W).sum(), X[None]), atol=1e-7)


def test_an_op_for_half_precision_only(client):
    @attrs.frozen
    class HalfOnlyOpIr(ir.OpIr):
        x: ir.TensorIr
        out: ir.Output

        @classmethod
        def create(cls, x, new):
            if not x.dtype.is_half:
                raise cls.invalid("x must be f16 or bf16")
            return cls(x, like(x, new))

    ir.decomposition(HalfOnlyOpIr)(lambda build, op: build(ir.NegOpIr, op.x))
    assert call(HalfOnlyOpIr, client.tensor(W, "f16")).tolist() == (-W).tolist()


@pytest.mark.parametrize("runner", ["numpy", "numba", "torch", "onnxruntime"])
def test_rules_can_be_registered_after_the_op_was_tried(runner):
    op_class = new_op()
    graph = router.capture(lambda x: call(op_class, x), X)
    gradient = router.jit(router.grad(lambda x: call(op_class, x).sum()))
    with Client(runner) as client:
        x = client.tensor(X)
        attempts = [lambda: call(op_class, x), lambda: client.run(graph, x), lambda: gradient(x)]
        for attempt in [*attempts, lambda: router.to_onnx(graph)]:
            with pytest.raises(ir.UnsupportedOpError, match=op_class.name):
                attempt().numpy()
        ir.decomposition(op_class)(lambda build, op: build(ir.MulOpIr, op.x, op.x))
        assert [attempt().tolist() for attempt in attempts] == [(X * X).tolist(), (X * X).tolist(), (2 * X).tolist()]
        assert [node.op_type for node in router.to_onnx(graph).graph.node] == ["Mul", "Identity"]


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        (lambda build, op: build(ir.SumOpIr, op.x, 0, False), r"returned f64\[3\], not f64\[2,3\]"),
        (lambda build, op: build(ir.CastOpIr, op.x, "f32"), r"returned f32\[2,3\], not f64\[2,3\]"),
        (lambda build, op: (op.x, op.x), "returned 2 results, not 1"),
        (lambda build, op: None, "returned a NoneType, not a handle"),
        (lambda build, op: op.out0, r"uses a f64\[2,3\] that is neither"),
        (lambda build, op: build(ir.NegOpIr, op.out0), r"uses a f64\[2,3\] that is neither"),
        (lambda build, op: 1 / 0, "raised ZeroDivisionError"),
        (lambda build, op: build(ir.SumOpIr, op.x, 5, False), "raised .*sum: dim 5 is out of range"),
        (lambda build, op: build(type(op), op.x), r"leads back to the op itself: mine\d+ -> mine\d+"),
    ],
)
def test_a_bad_decomposition_names_its_op(rule, problem):
    op_class = new_op()
    ir.decomposition(op_class)(rule)
    graph, message = router.capture(lambda x: call(op_class, x), X), f"{op_class.name}: its decomposition {problem}"
    for runner in ("numpy", "torch", "onnxruntime"):
        with Client(runner) as client:
            for attempt in (lambda: call(op_class, client.tensor(X)), lambda: client.run(graph, X)):
                with pytest.raises((ir.InvalidOpError, runners.ExecutionError), match=message):
                    attempt().numpy()
            assert (client.tensor(1) + 1).item() == 2
    with pytest.raises(ir.InvalidOpError, match=message):
        router.to_onnx(graph)
    with pytest.raises(ir.InvalidOpError, match=message):
        router.grad(lambda x: call(op_class, x).sum())(X)


def test_a_cycle_through_another_op_is_shown(client):
    first, second = new_op(), new_op()
    ir.decomposition(first)(lambda build, op: build(second, op.x))
    ir.decomposition(second)(lambda build, op: build(first, op.x))
    with pytest.raises(runners.ExecutionError, match=f"{first.name} -> {second.name} -> {first.name}"):
        call(first, client.tensor(X)).numpy()


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        (lambda grad: (grad[0], None), r"returned f64\[3\] for an input that is f64\[2,3\]"),
        (lambda grad: (grad.reshape((3, 2)), None), r"returned f64\[3,2\] for an input that is f64\[2,3\]"),
        (lambda grad: (grad.cast("f32"), None), r"returned f32\[2,3\] for an input that is f64\[2,3\]"),
        (lambda grad: grad, "returned a Tensor, not 2 gradients"),
        (lambda grad: (grad,) * 3, "returned 3 gradients, not 2"),
        (lambda grad: (X, None), "returned a ndarray, not a Tensor or None"),
        (lambda grad: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_bad_gradient_rule_names_its_op(client, result, problem):
    op_class = new_op(2)
    router.gradient_rule(op_class)(lambda op, grad, out, x, y: result(grad))
    with pytest.raises(ir.InvalidOpError, match=f"{op_class.name}: its gradient rule {problem}"):
        router.grad(lambda x: call(op_class, x, x).sum())(X)


@pytest.mark.parametrize("register", [ir.decomposition, router.gradient_rule])
def test_what_cannot_be_registered(client, register):
    class Misnamed(ir.OpIr): ...

    for arguments in ([int], ["polar"], [polar], [Misnamed], []):
        with pytest.raises(TypeError, match=r"is for a subclass of ir\.OpIr"):
            register(*arguments)
    with pytest.raises(TypeError, match="of polar must be a function"):
        register(PolarOpIr)(None)
    for built_in in (ir.SiluOpIr, ir.FloorOpIr):
        with pytest.raises(ir.InvalidOpError, match=f"{built_in.name}: a built-in op's .* cannot be set"):
            register(PolarOpIr, built_in)(lambda *arguments: None)
    check_polar(client)
    assert router.grad(ops.silu)(client.tensor(0.0)).item() == 0.5


def test_scratch_bytes_as_a_method_is_refused():
    with pytest.raises(ir.InvalidOpError, match=r"ForgetfulOpIr\.scratch_bytes must be a property"):

        class ForgetfulOpIr(ir.OpIr):
            def scratch_bytes(self):
                return 0
