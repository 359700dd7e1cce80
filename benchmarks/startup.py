"""What `import router` takes in a new process, beyond NumPy's import."""

import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks.harness import ROUNDS, duration

PROGRAM = """
import time, numpy
wall, cpu = time.perf_counter(), time.thread_time()
import router
print(time.perf_counter() - wall, time.thread_time() - cpu)
"""


def import_seconds(cache: str) -> list[float]:
    """Wall time and CPU time. Bytecode is cached in `cache`, as it would be for an installed package."""
    env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    return list(map(float, subprocess.check_output([sys.executable, "-c", PROGRAM], env=env).split()))


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        import_seconds(cache)  # Untimed: compiles.
        wall, cpu = map(statistics.median, zip(*(import_seconds(cache) for _ in range(ROUNDS)), strict=True))
    print(f"import router after numpy: {duration(wall)} ({duration(cpu)} of CPU)")


if __name__ == "__main__":
    main()
