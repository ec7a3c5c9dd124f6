"""Make a Python function of a kernel's object code: by `elf` if it can, or else by llvmlite."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from oddsmill.kernels import elf
from oddsmill.system.imports import deferred

llvm = deferred("llvmlite.binding")

_V3 = "cx16 popcnt sahf sse3 ssse3 sse4.1 sse4.2 avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
# The levels of the x86-64 psABI that kernels are built for, best first, and what each demands.
LEVELS = {"x86-64-v4": f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl", "x86-64-v3": _V3}
METH_VARARGS = 1


class _MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("help", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))
# A function holds only the addresses of its code and its definition.
_linked: list[object] = []


@functools.cache
def host_target() -> str:
    """Name the best level that this processor has, or else the processor and its features."""
    # NumPy has asked the processor already, and from 2.4 on it knows the levels by name.
    known: Any = np.show_config("dicts").get("SIMD Extensions", {})
    for level in LEVELS:
        if f"X86_{level[-2:].upper()}" in (*known.get("baseline", ()), *known.get("found", ())):
            return level
    features = llvm.get_host_cpu_features()
    for level, demands in LEVELS.items():
        if os.uname().machine == "x86_64" and all(map(features.get, demands.split())):
            return level
    return f"{llvm.get_host_cpu_name()} {features.flatten()}"


def link(code: bytes, function: Callable[..., Any]) -> Any:
    """Return the entry that `lowering` compiled for `function`, with the objects that it needs."""
    try:
        address = elf.load(code, b"entry")
    except elf.Unsupported:
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        _linked.append(linked := library.export_symbol("entry").link(_linker(), str(len(_linked))))
        address = linked["entry"]
    _linked.append(
        definition := _MethodDefinition(function.__name__.encode(), address, METH_VARARGS)
    )
    dtypes = [
        np.dtype(annotation.__metadata__[0])
        for annotation in function.__annotations__.values()
        if hasattr(annotation, "__metadata__")
    ]
    return _new_function(definition, (np.ndarray, TypeError, IndexError, *dtypes), None)


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps a kernel's code and its constants apart, and ends the process if they
    # land over 2 GiB from each other. This one maps them together.
    return llvm.create_lljit_compiler(use_jit_link=True)
