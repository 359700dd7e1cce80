"""What `import router` takes in a new process, beyond NumPy's import."""

import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks.harness import ROUNDS, duration

TARGET_SECONDS = 0.3

PROGRAM = """
import time, numpy
wall, cpu = time.perf_counter(), time.thread_time()
import router
print(time.perf_counter() - wall, time.thread_time() - cpu)
"""


def import_seconds(cache: str) -> list[float]:
    """By the clock, and of CPU time. Bytecode is kept in `cache`, as an installed package has its own."""
    env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    return list(map(float, subprocess.check_output([sys.executable, "-c", PROGRAM], env=env).split()))


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        import_seconds(cache)  # Untimed: compiles.
        wall, cpu = map(statistics.median, zip(*(import_seconds(cache) for _ in range(ROUNDS)), strict=True))
    verdict = "met" if wall <= TARGET_SECONDS else "MISSED"
    print(f"import router after numpy: {duration(wall)} ({duration(cpu)} of CPU); target {TARGET_SECONDS} s, {verdict}")


if __name__ == "__main__":
    main()
