"""The package's version, apart so that any layer can name it."""

import functools
import hashlib
from pathlib import Path

__version__ = "0.1.0"


@functools.cache
def code_version() -> str:
    """Return the version with a digest of the source, which also tells two checkouts apart."""
    digest = hashlib.sha256()
    for source in sorted(map(str, Path(__file__).parent.rglob("*.py"))):
        digest.update(Path(source).read_bytes())
    return f"{__version__}+{digest.hexdigest()[:12]}"
