"""Draw the records that one refit is trained on, with replacement."""

from oddsmill.kernels.arrays import Bytes, Codes, ConstCodes, ConstFloats, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.random import binomial, key_stream, uniform


@step
def find(totals: ConstFloats, guide: ConstCodes, share: float) -> int:
    """Return the first of the rising `totals` past `share`. `guide` has that at even steps."""
    place = guide[min(int(share * len(guide)), len(guide) - 1)]
    while totals[place] <= share and totals[place] < 1:
        place += 1
    return int(place)


@kernel
def draw_records(
    key: int,
    replicate: int,
    stream: Integers,
    totals: ConstFloats,
    guide: ConstCodes,
    fixed_cases: int,
    rows: Codes,
    outcomes: Bytes,
) -> None:
    """`totals` run over the chances of each record as a case, and then as a control."""
    key_stream(stream, key, replicate)
    size = len(totals) // 2
    prevalence = totals[size - 1]
    cases = fixed_cases if fixed_cases >= 0 else binomial(stream, len(rows), prevalence)
    for at in range(len(rows)):
        low, width = (0.0, prevalence) if at < cases else (prevalence, 1 - prevalence)
        cell = find(totals, guide, low + width * uniform(stream))
        rows[at], outcomes[at] = cell if cell < size else cell - size, cell < size


@kernel
def draw_patients(
    key: int,
    replicate: int,
    stream: Integers,
    totals: ConstFloats,
    guide: ConstCodes,
    starts: ConstCodes,
    risks: ConstFloats,
    rows: Codes,
    outcomes: Bytes,
    patients: Codes,
) -> None:
    """`totals` run over the patients' chances. The last one drawn may lose some records."""
    key_stream(stream, key, replicate)
    at = drawn = 0
    while at < len(rows):
        patient = find(totals, guide, uniform(stream))
        for row in range(
            starts[patient], min(starts[patient + 1], starts[patient] + len(rows) - at)
        ):
            rows[at], outcomes[at], patients[at] = row, uniform(stream) < risks[row], drawn
            at += 1
        drawn += 1
