"""What the ops that go step by step share."""

from ir.dim import surely
from ir.op import OpIr

MAX_UNROLLED_STEPS = 4096


class Stepwise(OpIr):
    """An op that goes along its first input's first axis. Its decomposition repeats some ops for each step."""

    @property
    def steps(self) -> int:
        return self.inputs[0].shape[0]


def is_too_long(op: OpIr) -> bool:
    """Whether it has more steps than a runner unrolls. One that has no kernel for it then declines it."""
    return isinstance(op, Stepwise) and surely(op.steps > MAX_UNROLLED_STEPS)
