"""`oddsmill.compile_kernels`, and what it prints."""

from oddsmill.cli.output import Output
from oddsmill.errors import OutputError
from oddsmill.kernels import ahead
from oddsmill.kernels.cache import BUILT, cache_folder
from oddsmill.options.declaring import takes
from oddsmill.options.results import CompileOptions
from oddsmill.system.classes import dataclass


@dataclass(frozen=True)
class Compilation:
    kernels: int
    processors: list[str]
    compiled: int  # how many of the kernels times the processors were missing
    cache: str


@takes(CompileOptions)
def compile_kernels(options: CompileOptions) -> Compilation:
    """Compile into the kernel cache whatever the installed package lacks.

    Returns:
        A `Compilation`, which counts what was done.

    Example:
        >>> oddsmill.compile_kernels(this_machine=True).kernels > 0
        True
    """
    if not (cache := cache_folder()):
        raise OutputError("This account has no home folder. Name a folder in ODDSMILL_CACHE_DIR.")
    targets = ahead.usual_targets()[: 1 if options.this_machine else None]
    compiled = ahead.build(targets, cache, BUILT)
    processors = [target.split()[0] for target in targets]
    return Compilation(len(ahead.every_kernel()), processors, compiled, str(cache))


def show(done: Compilation, output: Output) -> int:
    words = f"All {done.kernels} kernels are ready for {' and '.join(done.processors)}."
    words += f"\nWrote {done.compiled} files under {done.cache}." if done.compiled else ""
    output.summarise(lambda: vars(done), lambda: print(words))
    return 0
