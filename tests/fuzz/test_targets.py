"""Keeps the fuzzer's targets working, without atheris: the seeds are accepted, and a few mutants do no harm."""

import random

import pytest

import ir
from ir.dim import dims_in
from ir.op import OP_CLASSES
from router.tools.recorded import is_torch_recording
from tests.fuzz import seeds, targets
from tests.fuzz.mutation import mutated
from tests.fuzz.sketch import stream_of

both = pytest.mark.parametrize(
    ("open_target", "sketches"),
    [(targets.file_reader, seeds.files), (targets.server, seeds.conversations)],
    ids=["file", "server"],
)


def test_the_seeds_hold_every_built_in_op():
    built_in = {name for name, op_class in OP_CLASSES.items() if op_class.__module__.startswith("ir.")}
    assert {case.name for case in seeds.cases()} == built_in


def test_the_seeds_hold_all_that_format_2_adds():
    graphs = [ir.loads(stream_of(sketch)) for sketch in seeds.files()]
    assert any(graph.state and graph.conditions for graph in graphs)
    assert any(graph.state and graph.data_dims for graph in graphs)
    assert any(graph.data_dims.keys() & dims_in(graph.conditions) for graph in graphs)
    assert any(graph.stored and graph.dims for graph in graphs)
    assert any(graph.stored and graph.expected and is_torch_recording(graph) for graph in graphs)
    assert {op.name for graph in graphs for op in graph.ops if dims_in(op)} >= {case.name for case in seeds.cases()}


@both
def test_seeds_are_accepted_and_mutants_get_past_the_checksums(open_target, sketches):
    chance = random.Random(0)
    with open_target() as target:
        assert all(map(target, sketches()))
        accepted = [target(mutated(sketch, chance)) for sketch in sketches()]
    assert 0.05 < sum(accepted) / len(accepted) < 0.95


def test_mutants_reach_each_limit_on_a_size():
    chance, reached = random.Random(0), set()
    with targets.file_reader(reached.add) as target:
        for sketch in seeds.files_with_named_sizes() * 5:
            if len(reached) < len(targets.SIZE_LIMITS):
                target(mutated(sketch, chance))
    assert reached == set(targets.SIZE_LIMITS)


@both
@pytest.mark.parametrize(
    ("fault", "error"), [(lambda: next(iter(())), RuntimeError), (lambda: bytearray(1 << 26), AssertionError)]
)
def test_a_planted_fault_is_noticed(open_target, sketches, fault, error, monkeypatch):
    header = ir.codec.frames.FrameReader.header
    monkeypatch.setattr(ir.codec.frames.FrameReader, "header", lambda frames: (fault(), header(frames))[1])
    with open_target() as target, pytest.raises(error):
        target(next(sketches()))
