"""Put x86-64 object code into memory that can run, which takes a hundredth of llvmlite's import.

The layouts and the relocations are those of the System V ABI and its supplement for x86-64. Only
what LLVM emits for kernels is known here, and anything else raises `Unsupported`.
"""

import ctypes
import mmap
import struct
from typing import NamedTuple

# The start of a relocatable file of 64 bits, least byte first; and its type and machine.
MAGIC, KIND = b"\x7fELF\x02\x01", struct.pack("<HH", 1, 62)
HEADER, SECTION = struct.Struct("<40xQ12xHH"), struct.Struct("<IIQ8xQQIIQ8x")
SYMBOL, RELOCATION = struct.Struct("<I2xHQ8x"), struct.Struct("<QIIq")
PROGBITS, SYMTAB, RELA, X86_64_UNWIND = 1, 2, 4, 0x70000001
WRITE, ALLOC = 1, 2
ABSOLUTE, RELATIVE, CALL = 1, 2, 4  # R_X86_64_64, R_X86_64_PC32 and R_X86_64_PLT32
# A call reaches only 2 GiB, so one to a library goes by this jump to the address that follows it.
JUMP = b"\xff\x25\0\0\0\0"
FAILED = ctypes.c_void_p(-1).value

_process = ctypes.CDLL(None)
_process.mmap.restype = ctypes.c_void_p


class Unsupported(Exception):
    pass


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


def load(code: bytes, entry: bytes) -> int:
    """Return the address of the symbol `entry`. The memory is kept until the process ends."""
    if not code.startswith(MAGIC) or code[16:20] != KIND:
        raise Unsupported
    file = _Object(code)
    size = ctypes.c_size_t(len(file.image))
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    if (base := _process.mmap(None, size, access, flags, -1, ctypes.c_long(0))) == FAILED:
        raise MemoryError
    file.relocate(base)
    ctypes.memmove(base, bytes(file.image), size.value)
    if _process.mprotect(ctypes.c_void_p(base), size, mmap.PROT_READ | mmap.PROT_EXEC):
        raise Unsupported
    return int(base) + file.places[file.names.index(entry)]


class _Object:
    """An image of the sections that run. `places` says where each symbol is in it."""

    def __init__(self, code: bytes) -> None:
        self.code, self.image, self.starts = code, bytearray(), dict[int, int]()
        at, count, titles = HEADER.unpack_from(code)
        table = code[at : at + count * SECTION.size]
        self.sections = list(map(_Section._make, SECTION.iter_unpack(table)))
        for number, section in enumerate(self.sections):
            # Nothing unwinds through a kernel.
            if section.flags & ALLOC and section.type != X86_64_UNWIND:
                is_relocated_only = self._text(titles, section.name).startswith(b".data.rel.ro")
                if section.type != PROGBITS or (section.flags & WRITE and not is_relocated_only):
                    raise Unsupported
                self.starts[number] = self._append(self._content(section), section.alignment)
        self.names, self.places, self.jumps = list[bytes](), dict[int, int](), set[int]()
        [symbols] = (section for section in self.sections if section.type == SYMTAB)
        for number, (name, home, value) in enumerate(SYMBOL.iter_unpack(self._content(symbols))):
            self.names.append(self._text(symbols.link, name))
            if home in self.starts:
                self.places[number] = self.starts[home] + value
            elif not home and name and (found := getattr(_process, self.names[-1].decode(), None)):
                self.places[number] = self._append(JUMP + bytes(found), 16)
                self.jumps.add(number)

    def relocate(self, base: int) -> None:
        for section in self.sections:
            if section.type == RELA and section.info in self.starts:
                for offset, kind, symbol, addend in RELOCATION.iter_unpack(self._content(section)):
                    if symbol not in self.places or (symbol in self.jumps and kind != CALL):
                        raise Unsupported
                    at, target = self.starts[section.info] + offset, self.places[symbol] + addend
                    if kind == ABSOLUTE:
                        struct.pack_into("<Q", self.image, at, base + target)
                    elif kind in (RELATIVE, CALL):
                        struct.pack_into("<i", self.image, at, target - at)
                    else:
                        raise Unsupported

    def _append(self, content: bytes, alignment: int) -> int:
        self.image += bytes(-len(self.image) % max(alignment, 1)) + content
        return len(self.image) - len(content)

    def _content(self, section: _Section) -> bytes:
        return self.code[section.offset : section.offset + section.size]

    def _text(self, table: int, at: int) -> bytes:
        start = self.sections[table].offset + at
        return self.code[start : self.code.index(0, start)]
