"""Some ops as one session of ONNX Runtime."""

import ctypes
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ir import OpIr, TensorIr
from ir.dtype import Array
from ir.extras import require
from ir.onnx import Emitter
from ir.onnx.emitter import Value
from ir.onnx.model import to_model
from ir.text import printable
from runners.errors import ExecutionError
from runners.forks import after_fork
from runners.gate import Gate, current

onnxruntime = require("onnxruntime")
require("onnx", "onnxruntime")

_INLINE_BYTES = 1024  # Shape inference reads small constants, and cannot read external ones.

_log = logging.getLogger("opstream.onnxruntime")


def emitted(ops: Sequence[OpIr], given: Sequence[TensorIr], constants: Mapping[int, Array]) -> Emitter:
    emitter = Emitter(guarded=True)
    emitter.weights = constants
    for tensor in given:
        emitter.values[tensor.id] = Value(f"in{tensor.id}", tensor.dtype, tensor.id in constants)
    for op in ops:
        emitter.add(op)
    return emitter


class Model:
    """Gives the values of ``outputs``, or None for data that trips a guard, where ONNX Runtime may be wrong."""

    def __init__(
        self,
        ops: Sequence[OpIr],
        outputs: Sequence[TensorIr],
        constants: Mapping[int, Array],
        providers: Sequence[Any],
        options: Any,
    ) -> None:
        made = {tensor.id for op in ops for tensor in op.outputs}
        given = {tensor.id: tensor for op in ops for tensor in op.inputs if tensor.id not in made}
        emitter = emitted(ops, list(given.values()), constants)
        self.inputs = {
            emitter.values[handle].name: tensor for handle, tensor in given.items() if handle not in constants
        }
        self._weights: dict[str, Array] = {}  # ONNX Runtime may go on reading these arrays.
        read = {value for node in emitter.nodes for value in node.inputs} | set(map(emitter.value, outputs))
        for handle in [handle for handle in given if handle in constants and emitter.values[handle] in read]:
            array = np.asarray(constants[handle], order="C")
            (self._weights if array.nbytes > _INLINE_BYTES else emitter.arrays)[emitter.values[handle].name] = array

        results = {f"out{position}": (emitter.value(tensor), tensor.shape) for position, tensor in enumerate(outputs)}
        self._guarded = bool(emitter.guards)
        if self._guarded:
            results["guard"] = (emitter("Max", *emitter.guards), ())
        inputs = {name: (emitter.value(tensor), tensor.shape) for name, tensor in self.inputs.items()}
        model = to_model(emitter, inputs, results, self._weights, "memory")
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, self._weights.values()))
        if values:
            options.add_external_initializers(list(self._weights), values)
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers, enable_fallback=False
        )
        self._names, self._outputs = list(results), outputs
        after_fork(self, Model._never_free)

    def _never_free(self) -> None:
        """A session joins its threads when it is freed, even at exit, and a forked child does not have them."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))

    def __call__(self, values: Mapping[int, Array]) -> list[Array] | None:
        feeds = {name: np.asarray(values[tensor.id], order="C") for name, tensor in self.inputs.items()}
        results: list[Array] | None
        results = self._run_within(current.gate, feeds) if current.gate else self._session.run(self._names, feeds)
        if results is None or (self._guarded and results.pop()):
            return None
        for result, tensor in zip(results, self._outputs, strict=True):
            if result.shape != tensor.shape or result.dtype != tensor.dtype.numpy:
                raise ExecutionError(f"it gave {result.dtype}{list(result.shape)} for {tensor}")
        return results

    def _run_within(self, gate: Gate, feeds: Mapping[str, Array]) -> list[Array] | None:
        """None if the gate closes meanwhile. The run is then done op by op, and so waits at the gate or ends there."""
        options = onnxruntime.RunOptions()
        options.log_severity_level = 4
        with gate.interrupting(lambda: setattr(options, "terminate", True)):
            try:
                return list(self._session.run(self._names, feeds, options))
            except Exception:
                if not options.terminate:
                    raise
        return None

    @property
    def providers(self) -> list[str]:
        return list(self._session.get_providers())


class Attempt:
    """Calls a model, and gives None if it could not be built, fails or trips a guard. It warns of the first failure."""

    def __init__(self, fallback: str, nbytes: int) -> None:
        self.nbytes = nbytes  # Of the copy that ONNX Runtime makes of the weights.
        self.model: Model | None = None
        self._fallback, self._warned = fallback, False

    def __call__(self, values: Mapping[int, Array]) -> list[Array] | None:
        try:
            return self.model(values) if self.model else None
        except Exception as error:
            self.warn("run", error)
            return None

    def warn(self, verb: str, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            _log.warning(printable(f"{self._fallback}, since ONNX Runtime could not {verb} its model: {error}"))
