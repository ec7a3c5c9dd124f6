"""Draw the records that one refit is trained on, with replacement."""

from oddsmill.kernels.arrays import Codes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel
from oddsmill.kernels.multinomial import look_up
from oddsmill.kernels.random import binomial, key_stream, random_words


@kernel
def draw_rows(
    key: int,
    replicate: int,
    aliases: ConstIntegers,
    size: int,
    prevalence: float,
    fixed_cases: int,
    words: Integers,
    rows: Codes,
) -> int:
    """Draw the cases, whose count is returned, and then the controls, each from a table of `size`.

    `words` is one longer than `rows`.
    """
    stream = words[len(rows) :]
    key_stream(stream, key, replicate)
    cases = fixed_cases if fixed_cases >= 0 else binomial(stream, len(rows), prevalence)
    random_words(stream, words[: len(rows)])
    for at in range(len(rows)):
        rows[at] = look_up(aliases, 0 if at < cases else size, size, words[at])
    return cases
