"""The package's version, apart so that any layer can name it."""

import functools
import os

__version__ = "0.1.0"


@functools.cache
def code_version() -> str:
    """Return the version with a digest of the source, which also tells two checkouts apart."""
    import xxhash  # The build reads this file, and has no xxhash.

    digest = xxhash.xxh3_64()
    # pathlib and `open` would take four times as long, in every run of `score`.
    for folder, below, names in os.walk(os.path.dirname(__file__)):  # noqa: PTH120
        below[:] = sorted({*below} - {"__pycache__", "built"})
        for name in sorted(name for name in names if name.endswith(".py")):
            source = os.open(f"{folder}/{name}", os.O_RDONLY)
            while block := os.read(source, 1 << 16):
                digest.update(block)
            os.close(source)
    return f"{__version__}+{digest.hexdigest()[:12]}"
