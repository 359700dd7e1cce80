"""`opstream runners`: which runners are installed, and which ops each supports."""

from collections import Counter
from collections.abc import Sequence

import click

from router.cli import options
from router.cli.failures import BadInputError
from router.cli.jsonform import print_json
from router.cli.terminal import print_lines, print_table
from router.tools.support import Level, OpSupport, Support, survey


@click.command("runners")
@click.argument("specs", nargs=-1, metavar="[SPEC]...")
@click.option("--ops", "list_ops", is_flag=True, help="List the ops one by one, with their dtypes.")
@options.as_json
def command(specs: Sequence[str], list_ops: bool, as_json: bool) -> None:
    """Show which ops and dtypes each runner supports.

    With no SPEC, it lists every runner that is installed, and says how to install the others.
    """
    found = survey(*specs)
    problems = [f"{support.runner}: {support.problem}" for support in found if support.problem]
    if specs and problems:
        raise BadInputError("\n".join(problems))
    if as_json:
        print_json({"runners": [_support_json(support, list_ops) for support in found]})
        return
    usable = [support for support in found if not support.problem]
    if list_ops:
        listing = ((name, *(_levels(support.ops[name]) for support in usable)) for name in usable[0].ops)
        print_table(("op", *(support.runner for support in usable)), listing)
    else:
        rows = ((each.runner, *map(str, _counts(each).values()), " ".join(_dtypes(each)) or "-") for each in usable)
        print_table(("runner", *Level, "native dtypes"), rows, right=tuple(Level))
    if problems:
        print_lines(["", *problems])


def _counts(support: Support) -> dict[str, int]:
    counts = Counter(op.level for op in support.ops.values())
    return {level: counts[level] for level in Level}


def _dtypes(support: Support) -> list[str]:
    """The dtypes in which the runner has a kernel for some op."""
    pairs = (pair for op in support.ops.values() for pair in op.dtypes.items())
    return list(dict.fromkeys(dtype for dtype, level in pairs if level is Level.NATIVE))


def _levels(op: OpSupport) -> str:
    groups = {level: [dtype for dtype, found in op.dtypes.items() if found is level] for level in Level}
    return "; ".join(f"{level}: {' '.join(dtypes)}" for level, dtypes in groups.items() if dtypes)


def _support_json(support: Support, list_ops: bool) -> dict[str, object]:
    report: dict[str, object] = {
        "name": support.runner,
        "available": not support.problem,
        "problem": support.problem,
        "op_counts": _counts(support),
        "dtypes": _dtypes(support),
    }
    if list_ops:
        report["ops"] = {name: {"dtypes": op.dtypes, "reasons": op.reasons} for name, op in support.ops.items()}
    return report
