"""The target processor, and the compiling and loading of code for it."""

import functools
import itertools
import math
import os
import threading
from collections.abc import Callable
from typing import Any

import attrs
from llvmlite import binding
from llvmlite import ir as llvm
from numba.core import codegen, config

from runners.numba.compiler import cache
from runners.numba.compiler.half import computed
from runners.numba.compiler.values import Type, ir_builder

_settings: Any = config
_lock = threading.RLock()
_libraries = itertools.count()

if hasattr(os, "register_at_fork"):  # A fork waits for another thread's compilation, or LLVM would be left half done.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@attrs.frozen(slots=False)
class Target:
    """A processor, as LLVM names it. Numba's settings can select fewer features than the host has."""

    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @classmethod
    def host(cls) -> "Target":
        features = _settings.CPU_FEATURES
        if features is None:
            features = codegen.get_host_cpu_features()  # type: ignore[no-untyped-call]
        has = features.split(",")
        size = 64 if "+avx512f" in has else 32 if "+avx" in has else 16
        registers = 16 if binding.get_process_triple().startswith("x86") and size < 64 else 32
        return cls(_settings.CPU_NAME or binding.get_host_cpu_name(), features, size, registers)

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @functools.cached_property
    def converts_f16(self) -> bool:
        return self.has("f16c") or not binding.get_process_triple().startswith("x86")

    def lanes(self, dtype: Type) -> int:
        return self.vector_bytes // computed(dtype).itemsize

    def width_for(self, count: int, dtype: Type, most: int) -> int:
        """The widest vector, of up to ``most`` registers, that divides ``count`` elements; or else a narrow one."""
        lanes = self.lanes(dtype)
        return math.gcd(count, most * lanes) if count % lanes == 0 else lanes * (1 + (count > lanes))


TARGET = Target.host()


@attrs.frozen(eq=False)
class Code:
    """A function in memory. It is unloaded when this is dropped."""

    address: int
    _library: Any


def compiled(identity: str, parameters: list[Any], write: Callable[..., None]) -> Code:
    """The function whose body ``write`` writes, given its parameters. Equal identities must mean equal bodies."""
    with _lock:
        key = cache.key_of(identity, repr(TARGET), binding.get_process_triple(), repr(binding.llvm_version_info))
        if (image := cache.read(key)) is None:
            image = _object_code(_text(parameters, write))
            cache.write(key, image)
        linker = binding.JITLibraryBuilder().add_object_img(image).add_current_process().export_symbol("entry")
        library = linker.link(_loader(), f"kernel{next(_libraries)}")
    return Code(library["entry"], library)


def _text(parameters: list[Any], write: Callable[..., None]) -> str:
    module = llvm.Module()
    module.triple = binding.get_process_triple()
    function = llvm.Function(module, llvm.FunctionType(llvm.VoidType(), parameters), "entry")
    function.attributes.add("nounwind")
    entry, body = (llvm.IRBuilder(function.append_basic_block()) for _ in range(2))
    entry.branch(body.block)  # The first block is for the stack's variables alone.
    token = ir_builder.set(body)
    try:
        write(*function.args)
    finally:
        ir_builder.reset(token)
    body.ret_void()
    return str(module)


def _object_code(text: str) -> bytes:
    machine, module = _machine(), binding.parse_assembly(text)
    module.data_layout = str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False  # Kernels do their own.
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


@functools.cache
def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    # A function's code and its constants are mapped one by one, and may land any distance apart. The small code model
    # reaches 2 GiB, and LLVM aborts the process if that is not enough.
    return target.create_target_machine(TARGET.cpu, TARGET.features, opt=2, codemodel="large", jit=True)


@functools.cache
def _loader() -> Any:
    return binding.create_lljit_compiler(_machine())
