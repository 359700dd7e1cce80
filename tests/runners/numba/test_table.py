"""What the runner compiles. An op that went back to NumPy would still be right, so no test of values would notice."""

import fnmatch

import pytest

from runners import testing
from runners.testing.table import ROWS

LEFT_TO_NUMPY = """
    floor_div remainder full* arange *_like embedding_backward scatter* dynamic_* uniform normal dropout
    prod arg* var cum* topk reshape flatten *squeeze permute transpose expand slice split
    flip cross_entropy stop_gradient *sort gather_nd unfold cross grid_sample* recurrent* ctc_*
    as_size nonzero nms_mask
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", [name for name in ROWS if not any(fnmatch.fnmatch(name, p) for p in LEFT_TO_NUMPY)])
def test_it_is_compiled(runner, name):
    for case in testing.cases(name):
        runner.programs, runner.fallbacks = [], []
        testing.check(runner, case)
        if runner.programs and not runner.fallbacks:
            return
    pytest.fail("no case ran compiled")
