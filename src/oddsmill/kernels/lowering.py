"""Compile a kernel to object code that needs nothing of numba. All use of its internals is here.

The code has one public symbol, `entry`: a function of CPython's stable C interface that checks its
arguments, releases the interpreter lock and runs the kernel.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.np.arrayobj import populate_array

from oddsmill.errors import OddsmillError
from oddsmill.kernels.cache import CHECKS_BOUNDS

# No fastmath, which would reorder sums and hide NaN. No numba runtime either: kernels allocate
# nothing, so arrays need no reference counts in inner loops.
POLICY = {
    "error_model": "numpy",
    "boundscheck": CHECKS_BOUNDS,
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}

INT, LONG, POINTER = ir.IntType(32), ir.IntType(64), cgutils.voidptr_t
# How `PyArg_ParseTuple` is asked for each scalar, and what it stores.
PARSED = {
    types.int64: ("L", LONG),
    types.float64: ("d", ir.DoubleType()),
    types.boolean: ("p", INT),
}
# The public fields of NumPy's `PyArrayObject`, and two of its flags.
ARRAY_FIELDS = {
    "header": ir.ArrayType(ir.IntType(8), object.__basicsize__),
    "data": POINTER,
    "dimensions": INT,
    "shape": LONG.as_pointer(),
    "strides": POINTER,
    "base": POINTER,
    "dtype": POINTER,
    "flags": INT,
}
CONTIGUOUS, WRITABLE = 0x1, 0x400
# The places in the tuple that `linking` binds the entry to. Each array's dtype follows.
NDARRAY, TYPE_ERROR, INDEX_ERROR, FIRST_DTYPE = range(4)
PY_EQ = 2
# The target of the latest compilation, for operations that depend on it.
compiling_for = ""

if numba.config.DISABLE_JIT:
    raise OddsmillError("The kernels hold machine code and need numba. Unset NUMBA_DISABLE_JIT.")


def helper(function: Callable[..., Any], inline: bool) -> Any:
    dispatcher = numba.njit(forceinline=inline, **POLICY)(function)
    type_call = dispatcher.get_call_template

    def type_as_annotated(given: Any, keywords: Any) -> Any:
        # Left alone, numba compiles a helper again for each constant that is passed to it.
        pairs = zip(_annotated_types(function), given, strict=True)
        return type_call([annotated or actual for annotated, actual in pairs], keywords)

    dispatcher.get_call_template = type_as_annotated
    return dispatcher


def operation(definition: Callable[..., Any]) -> Any:
    defined = numba.extending.intrinsic(prefer_literal=True)(definition)
    cpu_target.typing_context.refresh()  # A caller's compilation has already begun.
    return defined


def type_of(defined: Any) -> Any:
    return cpu_target.typing_context.resolve_value_type(defined)


def object_code(function: Callable[..., Any], target: str) -> bytes:
    """Compile for `target`: a processor's name, and after a space any list of its features."""
    global compiling_for
    compiling_for = target
    machine, signature = _machine(target), tuple(_annotated_types(function))
    dispatcher = numba.njit(**POLICY)(function)
    with global_compiler_lock, _optimising_for(machine):
        dispatcher.compile(signature)
        module = llvm.parse_assembly(dispatcher.inspect_llvm(signature))
        entry = _EntryWriter(function, dispatcher.overloads[signature]).write()
        module.link_in(llvm.parse_assembly(str(entry)))
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name != "entry":
                symbol.linkage = "internal"
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
        return bytes(machine.emit_object(module))


@functools.cache
def _machine(target: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor, _, features = target.partition(" ")
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        processor, features, opt=3, reloc="pic", codemodel="default"
    )


@contextlib.contextmanager
def _optimising_for(machine: Any) -> Iterator[None]:
    """Have numba vectorise for the target, and afterwards for this processor again."""
    generator = cpu_target.target_context.codegen()
    host, generator._tm = generator._tm, machine
    try:
        yield
    finally:
        generator._tm = host


def _annotated_types(function: Callable[..., Any]) -> Iterator[Any]:
    """Yield each parameter's numba type, or None where its annotation allows several."""
    for parameter in inspect.signature(function).parameters.values():
        if hasattr(parameter.annotation, "__metadata__"):
            dtype, *const = parameter.annotation.__metadata__
            yield types.Array(numba.from_dtype(np.dtype(dtype)), 1, "C", readonly=bool(const))
        else:
            yield SCALARS.get(parameter.annotation)


class _EntryWriter:
    """Writes `PyObject *entry(PyObject *bound, PyObject *arguments)` around a compiled kernel."""

    def __init__(self, function: Callable[..., Any], compiled: Any) -> None:
        self.name, self.compiled, self.context = (
            function.__name__,
            compiled,
            compiled.target_context,
        )
        self.kinds = dict(
            zip(inspect.signature(function).parameters, compiled.signature.args, strict=True)
        )
        self.module = self.context.create_module("entry")
        entry = ir.Function(self.module, ir.FunctionType(POINTER, [POINTER, POINTER]), "entry")
        self.bound, self.arguments = entry.args
        self.builder = ir.IRBuilder(entry.append_basic_block())

    def write(self) -> Any:
        signature, values = self.compiled.signature, list(self._arguments())
        callee = self.context.declare_function(self.module, self.compiled.fndesc)
        # Nothing optimises the entry, and a declaration cannot be inlined.
        callee.attributes.clear()
        thread = self._call(POINTER, "PyEval_SaveThread")
        status, result = self.context.call_conv.call_function(
            self.builder, callee, signature.return_type, signature.args, values
        )
        self._call(ir.VoidType(), "PyEval_RestoreThread", thread)
        # numba has pickled which error it is. Without a runtime, only a bad index can raise one.
        self._require(status.is_ok, INDEX_ERROR, f"index is out of bounds in {self.name}")
        letters, results = self._result(signature.return_type, result)
        self.builder.ret(self._call(POINTER, "Py_BuildValue", letters, varying=results))
        return self.module

    def _arguments(self) -> Iterator[Any]:
        builder, letters, places, slots = self.builder, "", [], []
        for kind in self.kinds.values():
            letter, stored = PARSED.get(kind, ("O!", POINTER))
            letters += letter
            slots.append(builder.alloca(stored))
            places += [slots[-1]] if kind in PARSED else [self._bound(NDARRAY), slots[-1]]
        letters += f":{self.name}"
        parsed = self._call(INT, "PyArg_ParseTuple", self.arguments, letters, varying=places)
        with builder.if_then(cgutils.is_null(builder, parsed), likely=False):
            builder.ret(POINTER(None))
        arrays = [name for name, kind in self.kinds.items() if kind not in PARSED]
        for (name, kind), value in zip(self.kinds.items(), map(builder.load, slots), strict=True):
            if name in arrays:
                yield self._array(name, value, self._bound(FIRST_DTYPE + arrays.index(name)))
            else:
                yield cgutils.is_true(builder, value) if kind == types.boolean else value

    def _array(self, name: str, given: Any, dtype: Any) -> Any:
        builder, kind = self.builder, self.kinds[name]
        layout = ir.LiteralStructType(ARRAY_FIELDS.values()).as_pointer()
        fields = builder.load(builder.bitcast(given, layout))
        field = {key: builder.extract_value(fields, at) for at, key in enumerate(ARRAY_FIELDS)}
        flags = INT(CONTIGUOUS | (WRITABLE if kind.mutable else 0))
        is_dtype = self._call(INT, "PyObject_RichCompareBool", field["dtype"], dtype, INT(PY_EQ))
        checks = [
            builder.icmp_signed("==", is_dtype, INT(1)),
            builder.icmp_signed("==", field["dimensions"], INT(1)),
            builder.icmp_signed("==", builder.and_(field["flags"], flags), flags),
        ]
        wanted = f"{'writable, ' if kind.mutable else ''}contiguous, flat array of {kind.dtype}"
        message = f"{self.name}() needs a {wanted} as {name}"
        self._require(functools.reduce(builder.and_, checks), TYPE_ERROR, message)
        array = self.context.make_array(kind)(self.context, builder)
        size = LONG(self.context.get_abi_sizeof(self.context.get_data_type(kind.dtype)))
        data = builder.bitcast(field["data"], array.data.type)
        shape = [builder.load(field["shape"])]
        populate_array(array, data, shape, [size], size, meminfo=None)
        return array._getvalue()

    def _result(self, kind: Any, value: Any) -> tuple[str, list[Any]]:
        """Return the letters and the arguments with which `Py_BuildValue` makes the result."""
        if isinstance(kind, types.BaseTuple):
            items = list(map(self._result, kind, cgutils.unpack_tuple(self.builder, value)))
            letters = "".join(letter for letter, _ in items)
            return f"({letters})", [each for _, values in items for each in values]
        if kind == types.none:
            return "", []
        if isinstance(kind, types.Float):
            return "d", [self.context.cast(self.builder, value, kind, types.float64)]
        whole = self.context.cast(self.builder, value, kind, types.int64)
        if isinstance(kind, types.Boolean):
            return "N", [self._call(POINTER, "PyBool_FromLong", whole)]
        return "L" if kind.signed else "K", [whole]

    def _require(self, condition: Any, error: int, message: str) -> None:
        with self.builder.if_then(self.builder.not_(condition), likely=False):
            self._call(ir.VoidType(), "PyErr_SetString", self._bound(error), message)
            self.builder.ret(POINTER(None))

    def _bound(self, place: int) -> Any:
        return self._call(POINTER, "PyTuple_GetItem", self.bound, LONG(place))

    def _call(self, result: Any, name: str, *given: Any, varying: list[Any] | None = None) -> Any:
        """Call a C function. A string becomes a constant."""
        fixed = [
            self.context.insert_const_string(self.module, each) if isinstance(each, str) else each
            for each in given
        ]
        kind = ir.FunctionType(result, [each.type for each in fixed], varying is not None)
        callee = cgutils.get_or_insert_function(self.module, kind, name)
        return self.builder.call(callee, [*fixed, *(varying or [])])
