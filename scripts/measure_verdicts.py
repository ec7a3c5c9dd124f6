"""Print the table of false alarms and power in docs/auditing.md.

Run `python -m scripts.measure_verdicts`. The practices are synthetic.
"""

import numpy as np
import polars as pl

import oddsmill

PRACTICES, VOLUMES, SCREENS_EACH = 200, (600, 3000), 3
CANCERS, CORRELATION = 0.008, 0.2
# Each reader's sensitivity and specificity. Those of "edge" are only just acceptable.
TEAMS = {
    "edge": [(0.8, 0.85)] * 10,
    "mixed": [(0.87, 0.9)] * 6 + [(0.87, 0.85), (0.87, 0.8), (0.87, 0.75), (0.4, 0.9)],
}


def draw(
    generator: np.random.Generator, team: list[tuple[float, float]], volume: int
) -> pl.DataFrame:
    """A woman keeps her reader, and some women draw false alarms more than others do."""
    readers = np.arange(len(team)).repeat(volume // SCREENS_EACH)
    sensitivity, specificity = np.array(team)[readers].T
    size = 1 / CORRELATION - 1
    alarms = generator.beta(size * (1 - specificity), size * specificity)
    years = []
    for year in range(1, SCREENS_EACH + 1):
        cancer = generator.random(len(readers)) < SCREENS_EACH * CANCERS * (year == SCREENS_EACH)
        is_recalled = generator.random(len(readers)) < np.where(cancer, sensitivity, alarms)
        columns = {"reader": readers, "birads": 1 - is_recalled, "cancer_in_window": cancer}
        years.append(
            pl.DataFrame(columns)
            .with_row_index("patient_id")
            .with_columns(exam_date=pl.date(2000 + 2 * year, 1, 1))
        )
    return pl.concat(years)


def named(screens: pl.DataFrame) -> dict[str, list[str]]:
    result = oddsmill.audit(screens, by="reader", unknown_type="screening", quiet=True)
    return {
        "outside": pl.DataFrame(result["verdicts"])
        .filter(by="reader", verdict="outside")["group"]
        .to_list(),
        "outlier": pl.DataFrame(result["funnel"]).drop_nulls("outlier")["group"].to_list(),
    }


def main() -> None:
    generator = np.random.default_rng(0)
    for volume in VOLUMES:
        for name, team in TEAMS.items():
            found = [named(draw(generator, team, volume)) for _ in range(PRACTICES)]
            for kind in dict.fromkeys(team):
                readers = {str(number) for number, own in enumerate(team) if own == kind}
                shares = {
                    verdict: sum(bool(readers & set(one[verdict])) for one in found) / PRACTICES
                    for verdict in found[0]
                }
                print(volume, name, len(readers), kind, shares, flush=True)


if __name__ == "__main__":
    main()
