"""A table with one rule for each op class. Decompositions, gradients and the ONNX export each have one."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ir.errors import WrongTypeError, check_type
from ir.op import OP_CLASSES, OpIr

F = TypeVar("F", bound=Callable[..., Any])


def is_built_in(definition: object) -> bool:
    """Whether opstream itself defines this class or function."""
    return str(getattr(definition, "__module__", "")).startswith(("ir.", "router."))


class RuleTable(dict[type[OpIr], Callable[..., Any]]):
    """Functions by op class. ``kind`` is what errors call them."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def register(self, *op_classes: type[OpIr]) -> Callable[[F], F]:
        """A decorator that makes a function the rule for these ops."""
        members = self.members(op_classes)

        def decorator(function: F) -> F:
            check_type(function, Callable, f"the {self._kind} of {members[0].name} must be a function")
            for member in members:
                if is_built_in(member) and not is_built_in(function):
                    raise member.invalid(f"a built-in op's {self._kind} cannot be set; define an op of your own")
            self.update(dict.fromkeys(members, function))
            return function

        return decorator

    def call(self, op: OpIr, *arguments: Any) -> Any:
        """Calls the op's rule. If that raises, the error names the op."""
        try:
            return self[type(op)](*arguments)
        except Exception as error:
            raise op.invalid(f"its {self._kind} raised {error!r}") from error

    def members(self, op_classes: Sequence[object]) -> list[type[OpIr]]:
        """The ops that these classes stand for: a family's base stands for its members that are defined so far."""
        found: list[type[OpIr]] = []
        for op_class in op_classes or (None,):
            members = []
            if isinstance(op_class, type) and issubclass(op_class, OpIr):
                is_op = "name" in vars(op_class)
                members = [op_class] if is_op else [op for op in OP_CLASSES.values() if issubclass(op, op_class)]
            if not members:
                raise WrongTypeError(
                    f"a {self._kind} is for a subclass of ir.OpIr whose name ends in OpIr, not for {op_class!r}"
                )
            found += members
        return found
