"""The options of `simulate_registry`, `simulate_sweep` and `demo`."""

from typing import Annotated, Literal

from oddsmill.options import kinds, shared
from oddsmill.options.declaring import Conflicts, argument, option

MOST_RECORDS, MOST_SITES = 10**12, 999
REGISTRY_FILE = "_registry.csv"


class SimulateRegistryOptions(shared.Seeded, shared.Settings):
    """Write synthetic records, their registry and their true model."""

    verb = "simulate registry"
    records: Annotated[int, kinds.whole(1, MOST_RECORDS)] | None = argument(
        "How many records to draw.", kw_only=False, default=None, flag="--records"
    )
    preset: Literal["paper"] | None = option(
        "Draw records that resemble the study of Chhatwal and others. They reproduce nothing."
    )
    sites: Annotated[int, kinds.whole(1, MOST_SITES)] | None = option(
        "How many sites. Each has its own prevalence, and eight readers.", shown="12"
    )
    prevalence: kinds.Prevalence | None = option("The expected share of cancers.", shown="0.008")
    model: kinds.OneModel = option(
        "Draw the outcomes from this model. A number that the records lack is made up within its "
        "term's range."
    )
    faults: bool = option(
        "Add the faults of real registries, such as duplicates and missing sides. The table "
        "`truth` says how match should label each row.",
        False,
    )

    def conflicts(self) -> Conflicts:
        return {
            "Give `model=` or `prevalence=`, not both: a model sets the risks.": self.gives("model")
            and self.prevalence,
            'Give `records=`, or `preset="paper"`.': not (self.records or self.preset),
        }


class SimulateSweepOptions(shared.SetsAside, shared.ChoosesFormat):
    """Simulate many studies at each point of a grid of scenarios."""

    verb = "simulate sweep"
    scenarios: kinds.FileOrValue = argument(
        "A TOML file of scenarios, or the name of a shipped one: prevalence or sample-size.",
        kw_only=False,
        python="Or such a file's content.",
        metavar="SCENARIOS",
    )
    per_replicate: bool = option(
        "Add the table `replicates`, with a row for each simulated study.", False
    )
    seed: kinds.Seed | None = option("The random seed.", shown="the file's")


class DemoOptions(shared.Threads, shared.Progress):
    """Run every step on synthetic records, up to a report."""

    verb = "demo"
    out: kinds.Place = option("The folder to write in.", "oddsmill-demo", metavar="DIR")
    # The demo draws with the next seed too.
    seed: Annotated[int, kinds.whole(0, 2**62 - 1)] = option("The random seed.", 0)
