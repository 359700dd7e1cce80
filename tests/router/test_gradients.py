import attrs
import numpy as np
import pytest
import torch
from torch.nn import functional

import ir
import router
from router import Client, ops


def backward_ops(fn, *examples, **options):
    return [op.name for op in router.capture(router.grad(fn, **options), *examples).ops if "backward" in op.name]


def test_gradients_nest_as_their_arguments_do(client):
    def loss(params, x):
        return ops.sum(params["scale"] * x * params["pair"][0] + params["pair"][1][0] + x * x)

    x = np.array([[1.0, 2.0], [3.0, 4.0]])
    params = {"scale": np.array([2.0, 3.0]), "pair": (client.tensor(5.0), [np.ones((2, 1))]), "unused": np.ones(3)}
    value, (by_params, by_x) = router.value_and_grad(loss, argnums=(0, 1))(params, x)

    assert value.client is client
    assert value.item() == 5 * (2 + 6 + 6 + 12) + 4 + 30
    assert by_params["scale"].tolist() == [20, 30]
    assert by_params["pair"][0].item() == 26
    assert type(by_params["pair"]) is tuple
    assert by_params["pair"][1][0].tolist() == [[2], [2]]
    assert by_params["unused"].tolist() == [0, 0, 0]
    assert by_x.tolist() == [[12, 19], [16, 23]]


def test_aux_and_other_arguments_pass_through(client):
    def loss(x, kind, *, power):
        return ops.sum(x**power), {"kind": kind, "twice": x * 2, "none": None}

    gradient, aux = router.grad(loss, has_aux=True)(client.tensor([1.0, 2.0]), "cube", power=3)
    assert gradient.tolist() == [3, 12]
    assert (aux["kind"], aux["twice"].tolist(), aux["none"]) == ("cube", [2, 4], None)


@pytest.mark.parametrize("wrap", [lambda fn: fn, router.jit])
def test_a_number_among_the_parameters_stays_a_number(client, wrap):
    @wrap
    def step(w, b):
        by_w, by_b = router.grad(lambda w, b: ops.sum((w + b) ** 2), argnums=(0, 1))(w, b)
        return w - by_w / 8, b - by_b / 8

    w, b = step(*step(client.tensor([1.0], "f32"), 3.0))
    assert (w.item(), w.dtype, b.item()) == (-0.5, "f32", 1.5)


def test_a_number_in_aux_stays_a_number(client):
    @router.jit
    def step(x, rate):
        gradient, doubled = router.grad(lambda x: (ops.sum(x * x), rate * 2), has_aux=True)(x)
        return gradient * doubled

    assert step(client.tensor([3.0], "f32"), 0.25).tolist() == [3]


def test_a_tensor_that_shares_its_gradient_with_a_number_gets_a_tensor(client):
    by_tensor, by_number = router.grad(ops.add, argnums=(0, 1))(client.tensor(1.0), 2.0)
    x = client.tensor([5.0], "f32")
    assert (x * by_number).tolist() == [5]
    with pytest.raises(ir.InvalidOpError, match="differ in dtype"):
        x * by_tensor


def test_what_cannot_be_nested_is_named(client):
    with pytest.raises(ir.OpstreamError, match="the argument 'model' holds something else"):
        router.grad(lambda model: model)({"w": client.tensor(1.0), "layer": object()})


def test_one_tensor_in_two_arguments_and_a_closure_is_three_variables(client):
    x = client.tensor(3.0)
    by_a, by_b, again = router.grad(lambda a, b: a * b * b * x, argnums=(0, -1, 0))(x, x)
    assert (by_a.item(), by_b.item(), again.item()) == (27, 54, 27)


def test_stop_gradient_and_a_constant_loss(client):
    x = client.tensor([1.0, 2.0])
    assert router.grad(lambda x: ops.sum(x * ops.stop_gradient(x)))(x).tolist() == [1, 2]
    assert router.grad(lambda _: ops.sum(x))(x).tolist() == [0, 0]


def test_second_derivatives(normal):
    assert router.grad(router.grad(lambda x: x**3 + ops.sin(x)))(2.0).item() == pytest.approx(12 - np.sin(2))

    x, weight = normal(2, 3, 5, 5).astype(float), normal(4, 3, 3, 3).astype(float)
    slope = router.grad(lambda x, weight: ops.sum(ops.tanh(ops.conv2d(x, weight))))
    found = router.grad(lambda weight: ops.sum(slope(x, weight) ** 2))(weight)
    x, weight = (torch.tensor(array, requires_grad=True) for array in (x, weight))
    (theirs,) = torch.autograd.grad(functional.conv2d(x, weight).tanh().sum(), x, create_graph=True)
    np.testing.assert_allclose(found.numpy(), torch.autograd.grad(theirs.square().sum(), weight)[0], atol=1e-9)


def test_only_the_backward_ops_that_are_needed(normal):
    def loss(x, weight, bias):
        return ops.sum(ops.max_pool2d(ops.conv2d(x, weight, bias), 2))

    arrays, pool = (normal(1, 2, 6, 6), normal(3, 2, 3, 3), normal(3)), "max_pool2d_with_indices_backward"
    assert backward_ops(loss, *arrays) == [pool, "conv2d_x_backward"]
    assert backward_ops(loss, *arrays, argnums=(1, 2)) == [pool, "conv2d_weight_backward", "conv2d_bias_backward"]
    deformed = (normal(1, 2, 4, 4), normal(1, 2, 4, 4), normal(3, 2, 1, 1))
    assert backward_ops(lambda *given: ops.sum(ops.deform_conv2d(*given)), *deformed) == ["deform_conv2d_backward"]


def test_batch_norm_through_its_statistics(normal):
    x, gamma, beta, weights = (normal(*shape).astype(float) for shape in [(4, 3, 5), (3,), (3,), (4, 3, 5)])

    def loss(x, gamma, beta):
        return ops.sum(ops.batch_norm(x, gamma, beta, ops.mean(x, (0, 2)), ops.var(x, (0, 2))) * weights)

    leaves = [torch.tensor(array, requires_grad=True) for array in (x, gamma, beta)]
    (functional.batch_norm(leaves[0], None, None, *leaves[1:], training=True) * torch.tensor(weights)).sum().backward()
    for found, leaf in zip(router.grad(loss, (0, 1, 2))(x, gamma, beta), leaves, strict=True):
        np.testing.assert_allclose(found.numpy(), leaf.grad, atol=1e-9)


def test_a_backward_pass_keeps_the_origins_of_its_forward_ops_and_is_saved_and_routed(normal):
    def loss(weight, x):
        with router.scope("body"):
            hidden = ops.linear(x, weight)
        with router.scope("head"):
            return ops.mean(ops.attention(hidden, hidden, hidden) ** 2)

    arrays = normal(4, 6), normal(1, 2, 3, 4)
    with router.scope("step"):
        graph = ir.loads(ir.dumps(router.capture(router.value_and_grad(loss), *arrays)))
    by_name = {op.name: op.origin for op in graph.ops}
    assert by_name["linear_weight_backward"] == by_name["linear"]
    assert (by_name["linear_weight_backward"].backward, by_name["linear"].backward) == (True, False)
    assert str(by_name["linear_weight_backward"]) == f"{by_name['linear']}  (backward)"
    assert by_name["linear"].scope == "step/body"
    assert by_name["softmax"] == by_name["attention"]

    weight = torch.tensor(arrays[0], requires_grad=True)
    hidden = torch.tensor(arrays[1]) @ weight
    functional.scaled_dot_product_attention(hidden, hidden, hidden).square().mean().backward()
    with Client("numpy", routes={"*backward": "torch"}) as client:
        np.testing.assert_allclose(client.run(graph, *arrays)[1].numpy(), weight.grad, atol=1e-5)


def test_a_live_gradient_leaves_only_its_results(client):
    x = client.tensor(np.ones(5))
    gradient = router.grad(lambda x: ops.sum(ops.tanh(x * np.full(5, 2.0))))(x)
    np.testing.assert_allclose(gradient.numpy(), 2 / np.cosh(2) ** 2)
    assert client.stats().live_tensors == client.stats().stored_tensors == 2


def test_ops_without_a_rule_are_all_named(client):
    @attrs.frozen
    class UnruledOpIr(ir.OpIr):
        x: ir.TensorIr
        out: ir.Output

        @classmethod
        def create(cls, x, new):
            return cls(x, ir.TensorIr(new(), x.shape, x.dtype))

    def unruled(x):
        return client.register(UnruledOpIr.create(x.ir, client.create_empty_handle))[0]

    x = client.tensor(np.ones((1, 1, 2, 2)))
    try:
        with pytest.raises(
            ir.UnsupportedOpError, match=r"unruled \(at test_gradients.py:\d+\), deform_conv2d_backward"
        ):
            router.grad(
                lambda x: ops.sum(
                    unruled(ops.deform_conv2d_backward(x, ops.concat([x, x], 1), x[..., :1, :1], None, None, x)[0])
                )
            )(x)
        assert router.capture(router.grad(lambda x: ops.sum(x * ops.stop_gradient(unruled(x)))), x).ops
    finally:
        del ir.op.OP_CLASSES["unruled"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: router.grad(lambda x: x * 2)(x), r"f64\[2\].*sum or mean"),
        (lambda x: router.grad(lambda x: (ops.sum(x), x))(x), "has_aux=True"),
        (lambda x: router.grad(ops.argmax)(x), "integers and bools have none"),
        (lambda x: router.grad(lambda x: 1.0)(x), "gave 1.0; compute it with ops"),
        (lambda x: router.grad(ops.sum, has_aux=True)(x), "must give a pair"),
        (lambda x: router.grad(lambda p: ops.sum(p["w"]))({"w": x, "count": np.array(3)}), "'p.count' is i64"),
        (lambda x: router.grad(ops.sum, argnums=1)(x), "1 arguments were given"),
        (lambda x: router.grad(ops.sum, argnums="x"), "argnums must be"),
        (lambda x: router.grad(router.capture(ops.sum, x)), "client.run"),
    ],
)
def test_mistakes_record_nothing(client, call, message):
    x = client.tensor([1.0, 2.0])
    with pytest.raises(ir.InvalidOpError, match=message):
        call(x)
    assert client.stats().ops_recorded == 0


def test_an_imported_model_is_fine_tuned_by_its_named_constants(client, tmp_path):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0, activation="gelu", batch_first=True)
    model = torch.nn.Sequential(torch.nn.Conv1d(3, 5, 2), torch.nn.BatchNorm1d(5), layer).double().eval()
    x = torch.randn(2, 3, 9, dtype=torch.float64)
    graph = ir.loads(ir.dumps(router.from_torch(model, x)))
    params = client.tensors({name: graph.constants[name] for name, _ in model.named_parameters()})

    @router.jit
    def step(params, x):
        grads = router.grad(lambda params: ops.mean(client.run(router.with_constants(graph, params), x) ** 3))(params)
        return {name: params[name] - grads[name] * 0.1 for name in params}

    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        params = step(params, x.numpy())
        optimiser.zero_grad()
        model(x).pow(3).mean().backward()
        optimiser.step()

    router.with_constants(graph, params).save(tmp_path / "tuned.ops")
    tuned = ir.load(tmp_path / "tuned.ops")
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(tuned.constants[name], parameter.detach(), atol=1e-9, err_msg=name)
    np.testing.assert_allclose(client.run(tuned, x.numpy()).numpy(), model(x).detach(), atol=1e-9)


def test_other_constants_must_fit(client):
    weight = client.tensor(np.ones(3), name="weight")
    graph = router.capture(lambda x: x * weight, weight)
    with pytest.raises(ir.InvalidOpError, match="no constant 'wieght'; did you mean 'weight'"):
        router.with_constants(graph, {"wieght": weight})
    with pytest.raises(router.CaptureError, match=r"the constant 'weight' must be f64\[3\], but is f64\[2\]"):
        router.with_constants(graph, {"weight": np.ones(2)})


def test_an_import_keeps_what_detach_and_padding_hide_from_the_gradient(client):
    class Model(torch.nn.Embedding):
        def forward(self, tokens):
            rows = super().forward(tokens) + 1
            return (rows * rows.detach()).sum()

    torch.manual_seed(0)
    model, tokens = Model(5, 3, padding_idx=2), torch.tensor([[0, 2, 2, 4, 0]])
    graph = router.from_torch(model, tokens)
    loss = router.grad(lambda params: client.run(router.with_constants(graph, params), tokens.numpy()))
    found = loss(client.tensors({"weight": graph.constants["weight"]}))
    model(tokens).backward()
    np.testing.assert_allclose(found["weight"].numpy(), model.weight.grad.numpy(), rtol=1e-6)
