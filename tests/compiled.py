"""The compiled runner, as tests need it."""

import router
import runners
from router import Client


class Eager(runners.NumbaRunner):
    """Compiles even the smallest op, and notes each that goes back to NumPy after all."""

    _least_work = 0

    def __init__(self, threads=None):
        super().__init__(threads)
        self.programs, self.fallbacks = [], []

    def _compiled(self, fused, constants):
        self.programs.append([op.name for op in fused.ops])
        return super()._compiled(fused, constants)

    def _on_numpy(self, fused):
        self.fallbacks.append([op.name for op in fused.ops])
        return super()._on_numpy(fused)


def replayed(runner, function, *inputs):
    with Client(runner) as client:
        results = client.run(router.capture(function, *inputs), *inputs)
        return [result.numpy() for result in results] if isinstance(results, tuple) else results.numpy()
