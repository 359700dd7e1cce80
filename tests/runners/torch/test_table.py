"""The table of ops, on each device and through the path that a GPU's failures take."""

import pytest
import torch

from runners.table import KERNEL_FOR
from runners.testing import cases, check_runner
from runners.testing.table import ROWS
from runners.torch import TorchRunner
from runners.torch.arrays import DTYPES
from tests.table import PARTS, cases_of

pytestmark = pytest.mark.filterwarnings("error")

TAKEN = [name for name in ROWS if name != "nms_mask"]  # Its loop reads values, so the host runs it.


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("name", TAKEN)
def test_op(name, part):
    report = check_runner(TorchRunner(), cases_of(name, part))
    assert report.passed
    assert not report.failed, report
    assert not report.declined, report.declined


@pytest.mark.parametrize("name", TAKEN)
def test_op_as_on_cuda(name, gpu):
    """The CPU takes only the cases in which the code for CUDA differs."""
    runner = gpu.runner(TorchRunner)
    chosen = [
        case
        for case in cases_of(name)
        if gpu.device == "cuda" or name == "attention" or any(x.dtype.is_half for x in case.op.inputs + case.op.outputs)
    ]
    report = check_runner(runner, chosen)
    assert not report.failed, report
    assert not report.declined, report.declined


def memory_of(tensors):
    return {tensor.untyped_storage().data_ptr() for tensor in tensors if tensor.numel()}


def test_a_kernel_that_says_it_allocates_returns_no_view():
    """A plan writes over such results."""
    runner = TorchRunner()
    with runner.running():
        for case in (case for name in ROWS for case in cases_of(name, "sample") if not case.error):
            if (kernel := KERNEL_FOR[TorchRunner, type(case.op)]) and kernel.allocates:
                inputs = list(map(runner.upload, case.inputs))
                result = runner.bind_op(case.op)(*inputs)
                assert memory_of(inputs).isdisjoint(memory_of([result] if torch.is_tensor(result) else result)), case


def test_ops_that_can_fail_do_so_without_a_host_check():
    runner = TorchRunner()
    runner._defers = True
    report = check_runner(runner, cases(*[name for name, row in ROWS.items() if row.faults]))
    assert any(case.error for case in report.passed)
    assert not report.failed, report


def test_no_kernel_reads_a_value_on_the_host():
    """A tensor on the meta device has no values, so to look at one is an error."""
    runner = TorchRunner()
    runner._device, runner._defers = torch.device("meta"), True
    with runner.running():
        for case in cases(*TAKEN):
            op = case.op
            if any(tensor.dtype in ("f16", "bf16", "f64", "i8", "i16", "u8") for tensor in op.inputs):
                continue
            result = runner.bind_op(op)(*map(runner.upload, case.inputs))
            found = [
                (value.shape, value.dtype, value.is_meta) for value in ([result] if len(op.outputs) == 1 else result)
            ]
            assert found == [(out.shape, DTYPES[out.dtype], True) for out in op.outputs], case


@pytest.mark.skipif(not torch.mps.is_available(), reason="needs mps")
def test_mps():
    report = check_runner(TorchRunner("mps"))
    assert report.passed
    assert not report.failed, report
