import pytest

import ir
import router


@pytest.fixture
def recorded(tmp_path):
    """Records a function, and gives the graph."""

    def record(program, values="modules", **options):
        with router.record_torch(tmp_path / "run.ops", values, **options):
            program()
        return ir.load(tmp_path / "run.ops")

    return record


@pytest.fixture
def replayed():
    """A graph's outputs in order, computed with no help from its stored values."""

    def replay(graph):
        outputs = router.Client().run(graph)
        return [one.numpy() for one in (outputs.values() if isinstance(outputs, dict) else [outputs])]

    return replay
