"""Fuzzes one target with atheris: `python -m tests.fuzz.run file|sizes|server SECONDS [libFuzzer's options or inputs]`.

The corpus and each failing input are kept in build/fuzz. Name such an input to run it alone.
"""

import functools
import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ir", "router", "runners"], exclude=["runners.testing"]):
    from tests.fuzz import targets
from tests.fuzz import seeds
from tests.fuzz.mutation import mutated

HANG_SECONDS = 20


@functools.cache
def report_limit(limit):
    print(f"reached a limit: {limit}", file=sys.stderr)


file_reader = functools.partial(targets.file_reader, report_limit)
TARGETS = {
    "file": (file_reader, seeds.files),
    "sizes": (file_reader, seeds.files_with_named_sizes),
    "server": (targets.server, seeds.conversations),
}


def mutate(sketch, max_size, seed):
    chance = random.Random(seed)
    return mutated(sketch, chance)[:max_size] if chance.random() < 0.7 else atheris.Mutate(sketch, max_size)


def main(name, seconds, *more):
    open_target, sketches = TARGETS[name]
    corpus = Path("build", "fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, sketch in enumerate(sketches()):
        (corpus / f"seed{number}").write_bytes(sketch)
    options = [f"-max_total_time={seconds}", f"-timeout={HANG_SECONDS}", f"-artifact_prefix={corpus}-"]
    options += ["-max_len=32768", "-len_control=0", "-print_final_stats=1", *more]
    if all(option.startswith("-") for option in more):
        options.append(str(corpus))
    with open_target() as target:
        atheris.Setup([sys.argv[0], *options], target, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
