import ctypes
import math
import os

import llvmlite.binding as llvm
import numpy as np
import pytest

from oddsmill.kernels import compile, elf, linking
from oddsmill.kernels.probabilities import to_risks

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="it loads x86-64's code")
# It reads a constant through a table of addresses, and calls the C library.
LOOKS_UP = """
@a = internal constant double 1.5
@b = internal constant double 2.5
@table = internal constant [2 x ptr] [ptr @a, ptr @b]
declare double @erfc(double)
define double @entry(i64 %at) {
  %place = getelementptr ptr, ptr @table, i64 %at
  %address = load ptr, ptr %place
  %value = load double, ptr %address
  %shifted = fadd double %value, -0.25
  %result = call double @erfc(double %shifted)
  ret double %result
}
"""


def object_code(assembly, triple="x86_64-unknown-linux-gnu"):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(triple).create_target_machine(
        reloc="pic", codemodel="default"
    )
    return machine.emit_object(llvm.parse_assembly(assembly))


def test_loaded_code_finds_its_constants_and_the_c_library():
    address = elf.load(object_code(LOOKS_UP), b"entry")
    entry = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)(address)
    assert [entry(0), entry(1)] == [math.erfc(1.25), math.erfc(2.25)]


@pytest.mark.parametrize(
    "change",
    [
        ("erfc", "no_such_function"),
        ("@a = internal constant", "@a = internal global"),
        ("@a = internal constant double 1.5", "@a = external constant double"),
    ],
)
def test_code_that_needs_more_is_refused(change):
    with pytest.raises(elf.Unsupported):
        elf.load(object_code(LOOKS_UP.replace(*change)), b"entry")


def test_code_of_another_format_is_refused():
    with pytest.raises(elf.Unsupported):
        elf.load(object_code(LOOKS_UP, "x86_64-apple-darwin"), b"entry")


def test_llvmlite_links_what_is_refused_and_gives_the_same_bits(monkeypatch):
    first = np.random.default_rng(0).normal(0, 20, 1003)
    second = first.copy()
    to_risks(first)
    monkeypatch.setattr(elf, "MAGIC", b"none")
    compile._load(to_risks.__wrapped__)(second)
    assert linking._linker.cache_info().currsize == 1
    assert first.tobytes() == second.tobytes()
