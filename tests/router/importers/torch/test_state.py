"""Modules that change their buffers."""

import copy

import pytest
import torch
from torch import nn

import ir
import router
from tests.models import noise

X = noise(2, 4)


class Stateful(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.register_buffer("other", torch.zeros(4))
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("rows", torch.zeros(8, 4), persistent=False)
        self.weight = nn.Parameter(torch.ones(4))
        self.function, self.plain, self.last, self.calls, self.history = function, torch.zeros(4), None, 0, []

    def forward(self, x):
        return self.function(self, x)


def assigning(name, value, result=lambda self, x: x * 2):
    def function(self, x):
        out = result(self, x)
        setattr(self, name, value(self, x))
        return out

    return function


def tensors_of(module):
    return dict(module.named_buffers()) | dict(module.named_parameters())


def check_steps(module, names, x=X):
    """Three steps of a saved graph give the module's results and buffers, and the import leaves the module alone."""
    before = copy.deepcopy(module)
    graph = ir.loads(ir.dumps(router.from_torch(module, x)))
    torch.testing.assert_close(tensors_of(module), tensors_of(before), rtol=0, atol=0)
    assert set(graph.state) == set(names.split())
    step = router.stateful(graph)
    for scale in (1, -2, 3):
        with torch.no_grad():
            torch.testing.assert_close(step(x * scale).torch(), module(x * scale))
        for name, value in step.state.items():
            torch.testing.assert_close(value.torch(), tensors_of(module)[name].detach())
    return graph


def cache(self, x):
    self.rows.index_copy_(0, self.count + torch.arange(x.shape[0]), x)
    self.count += x.shape[0]
    return self.rows.sum(0)


def swap(self, x):
    self.total, self.other = self.other + x[0], self.total
    return self.other


def written_then_assigned(self, x):
    self.total = self.total.add_(x[0]) * 2
    return self.total + 1


def beside_a_harmless_assignment(self, x):
    self.plain = x.exp()
    self.count = self.count + 1
    return self.total.add_(self.plain[0]) * self.count


@pytest.mark.parametrize(
    ("names", "function"),
    [
        ("total", lambda self, x: self.total.add_(x[0]) * 2),
        ("total", lambda self, x: self.total.data.add_(x[0]) * 2),
        ("total", lambda self, x: self.total[1:3].add_(x[0, :2])),
        ("total", lambda self, x: self.total.fill_(1) * x),
        ("count", lambda self, x: x * self.count.add_(1)),
        ("weight", lambda self, x: x * self.weight.data.mul_(0.5)),
        ("total", assigning("total", lambda self, x: self.total + x[0], lambda self, x: self.total)),
        ("total", assigning("total", lambda self, x: x[1])),
        ("total", assigning("total", lambda self, x: torch.ones(4), lambda self, x: x + self.total)),
        ("total", assigning("total", lambda self, x: self.weight.detach(), lambda self, x: x + self.total)),
        ("count", assigning("count", lambda self, x: self.count + 1, lambda self, x: x * self.count)),
        ("rows count", cache),
        ("total other", swap),
        ("total", written_then_assigned),
        ("total count", beside_a_harmless_assignment),
    ],
)
def test_a_buffer_that_forward_changes_is_state(names, function):
    check_steps(Stateful(function), names)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("rows", lambda self, x: self.rows.copy_(x[0])),
        ("count", lambda self, x: self.count.copy_(x.sum() * 10)),
        ("weight", lambda self, x: self.weight.copy_(x.sum())),
        ("total", lambda self, x: self.total.copy_(2)),
        ("count", lambda self, x: self.count.__setitem__(..., x.sum() * 10)),
    ],
)
def test_a_copy_into_a_whole_buffer_broadcasts_and_converts(name, write):
    check_steps(Stateful(lambda self, x: (write(self, x), x * getattr(self, name).sum())[1]), name)


@pytest.mark.parametrize(
    ("norm", "shape"),
    [
        (nn.BatchNorm1d(4), (3, 4)),
        (nn.BatchNorm2d(4, momentum=0.3, affine=False), (2, 4, 3, 3)),
        (nn.InstanceNorm1d(4, track_running_stats=True), (2, 4, 5)),
    ],
)
def test_a_norm_in_training_keeps_its_running_statistics(norm, shape, client):
    counts = " 0.num_batches_tracked" * (not isinstance(norm, nn.InstanceNorm1d))
    graph = check_steps(nn.Sequential(norm), "0.running_mean 0.running_var" + counts, noise(*shape))
    with pytest.raises(router.CaptureError, match=r"router\.stateful.*module\.eval\(\)"):
        client.run(graph, noise(*shape))


@pytest.mark.parametrize("name", ["total", "rows"])
def test_a_module_that_is_used_twice_has_one_state(name):
    inner = Stateful(assigning(name, lambda self, x: getattr(self, name) + x[0]))
    check_steps(nn.Sequential(inner, inner), f"0.{name}")


@pytest.mark.parametrize("function", [cache, assigning("rows", lambda self, x: self.rows + 1)])
def test_a_tied_buffer_is_refused(function):
    module = nn.Sequential(Stateful(function), Stateful(lambda self, x: x + self.rows[0]))
    module[1].rows = module[0].rows
    with pytest.raises(ir.OpstreamError, match="which shares memory with"):
        router.from_torch(module, X)


def test_a_buffer_may_have_the_name_of_an_input():
    def function(self, x):
        self.plain = x.exp()
        return self.x.add_(x[0]) * self.plain

    module = Stateful(function)
    module.register_buffer("x", torch.zeros(4))
    step = router.stateful(router.from_torch(module, X))
    for _ in range(2):
        torch.testing.assert_close(step(X).torch(), module(X))


def test_state_goes_with_named_sizes():
    module = nn.Sequential(nn.BatchNorm1d(4), Stateful(cache))
    step = router.stateful(router.from_torch(module, ir.Spec((ir.Dim("batch", max=8), 4))))
    with pytest.raises(router.CaptureError, match="batch=1"):  # PyTorch refuses to train on one sample.
        step(noise(1, 4))
    for batch in (2, 5):
        with torch.no_grad():
            torch.testing.assert_close(step(noise(batch, 4)).torch(), module(noise(batch, 4)))
    torch.testing.assert_close(step.state["0.running_var"].torch(), module[0].running_var)


def test_an_exported_program_keeps_its_state():
    module = Stateful(cache)
    step = router.stateful(router.from_torch(torch.export.export(copy.deepcopy(module), (X,))))
    for _ in range(3):
        torch.testing.assert_close(step(X).torch(), module(X))


def test_a_write_to_a_part_of_a_buffer_does_not_rebuild_it():
    graph = check_steps(Stateful(lambda self, x: self.rows[-3].add_(x[0]) + self.rows[4:6].mul_(2)), "rows")
    assert "concat" not in [op.name for op in graph.ops]


def test_a_write_without_gradients_is_only_that_write():
    tracked, untracked = (router.from_torch(Stateful(function), X) for function in (cache, torch.no_grad()(cache)))
    assert [op.name for op in untracked.ops if op.name != "stop_gradient"] == [op.name for op in tracked.ops]


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("plain", assigning("plain", lambda self, x: x[0], lambda self, x: x - self.plain)),
        ("last", assigning("last", lambda self, x: x, lambda self, x: x - (x if self.last is None else self.last))),
        ("calls", assigning("calls", lambda self, x: self.calls + 1, lambda self, x: x * self.calls)),
        (
            "calls",
            assigning("calls", lambda self, x: self.calls + 1, lambda self, x: (self.total.add_(self.calls), x)[1]),
        ),
        ("history", lambda self, x: self.history.append(x) or sum(self.history)),
        ("plain", lambda self, x: self.plain.add_(x[0]) * 2),
        ("total", assigning("total", lambda self, x: torch.cat([self.total, x[0]]))),
        ("count", assigning("count", lambda self, x: self.count + x.sum())),
    ],
)
def test_other_changes_are_refused_and_undone(name, function):
    module = nn.Sequential(Stateful(function))
    with pytest.raises(ir.OpstreamError, match=rf"forward changes '0\.{name}', but only a buffer"):
        router.from_torch(module, X)
    inner = module[0]
    assert (inner.total.tolist(), inner.plain.tolist()) == ([0] * 4, [0] * 4)
    assert (inner.last, inner.calls, inner.history) == (None, 0, [])


@pytest.mark.parametrize("alias", ["plain", "other"])
def test_a_write_that_another_name_would_see_is_refused(alias):
    module = Stateful(lambda self, x: self.rows.add_(x[0]).sum() + getattr(self, alias))
    setattr(module, alias, module.rows[2])
    with pytest.raises(ir.OpstreamError, match="which shares memory with"):
        router.from_torch(module, X)


def test_an_attribute_that_keeps_a_buffers_first_value_is_refused():
    module = Stateful(assigning("total", lambda self, x: self.total + 1, lambda self, x: self.total - self.plain))
    module.plain = module.total
    with pytest.raises(ir.UnsupportedOpError, match="'total', which shares memory with 'plain'"):
        router.from_torch(module, X)


def test_an_attribute_that_keeps_a_buffers_last_value_is_refused():
    def function(self, x):
        out = x * (self.total if self.last is None else self.last)
        self.last, self.total = self.total, self.total + 1
        return out

    with pytest.raises(ir.UnsupportedOpError, match="forward changes 'last'"):
        router.from_torch(Stateful(function), X)


def test_an_assignment_that_makes_such_an_alias_is_refused():
    module = Stateful(assigning("other", lambda self, x: self.total, lambda self, x: self.total.add_(1) - self.other))
    with pytest.raises(ir.UnsupportedOpError, match="'other', which shares memory with 'total'"):
        router.from_torch(module, X)


def test_an_assignment_of_an_attributes_memory_is_refused():
    module = Stateful(assigning("total", lambda self, x: self.plain, lambda self, x: self.total.add_(1) * x))
    with pytest.raises(ir.UnsupportedOpError, match="'total', which shares memory with 'plain'"):
        router.from_torch(module, X)


@pytest.mark.parametrize("assigned", [False, True])
@pytest.mark.parametrize("rows", [lambda x: x.sum(0).expand(8, 4), lambda x: x.sum().repeat(11).unfold(0, 4, 1)])
def test_a_write_to_a_buffer_whose_elements_overlap_is_refused(assigned, rows):
    def write(self, x):
        return self.rows[0].add_(1) * self.rows.sum()

    module = Stateful(assigning("rows", lambda self, x: rows(x), write) if assigned else write)
    module.rows = module.rows if assigned else rows(X)
    with pytest.raises(ir.UnsupportedOpError, match="'rows', whose elements overlap"):
        router.from_torch(module, X)


def test_assignments_that_do_not_reach_the_next_call_are_no_state(agrees):
    def function(self, x):
        self.plain = x.exp()
        if self.last is None:
            self.last, self.other = self.total.cos(), self.total + 2
        return self.plain * self.last * self.other

    assert not agrees(Stateful(function), X).state
