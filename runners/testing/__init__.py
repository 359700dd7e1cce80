"""Checks a runner against the definition of every op.

One table gives each op its samples and a reference that shares no code with any runner. It needs PyTorch::

    report = runners.testing.check_runner(MyRunner())
    assert not report.failed, report

Or, with a test for each case::

    @pytest.mark.parametrize("case", list(runners.testing.cases("conv*", "gelu")), ids=str)
    def test_op(case):
        runners.testing.check(MyRunner(), case)
"""

from runners.testing.case import Case, cases
from runners.testing.checking import Report, check, check_runner

__all__ = ["Case", "Report", "cases", "check", "check_runner"]
