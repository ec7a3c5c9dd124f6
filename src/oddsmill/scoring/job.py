"""What a worker needs to score a partition."""

import dataclasses
import functools
from collections.abc import Sequence

from oddsmill.cells.ids import is_named_like_ids
from oddsmill.model.basis import Term
from oddsmill.model.curves import Slope
from oddsmill.model.model import Model
from oddsmill.model.terms import Factor
from oddsmill.risks.level_counts import CountedColumn
from oddsmill.risks.log_odds import LogOdds
from oddsmill.scoring.prevalences import Prevalences
from oddsmill.sources.needs import Needs
from oddsmill.sources.text.options import TextOptions
from oddsmill.system.classes import dataclass

# A column that files lack is read as blanks.
NO_COLUMN = "(no site)"
# What can keep a challenger from every row.
UNREADABLE, UNSCALABLE = "cannot be read", "cannot be scaled"


@dataclass(frozen=True)
class Score:
    """One risk column of the result: a model's, or an outside classifier's."""

    name: str
    suffix: str
    predictor: LogOdds | None
    training_prevalence: float | None
    threshold: float | None = None
    odds_ratios: tuple[float, ...] = ()  # one, or one for each site; none without scaling
    clinical_ratio: float | None = None  # scales to the job's `clinical`

    @property
    def model(self) -> Model | None:
        return self.predictor.model if self.predictor else None

    @functools.cached_property
    def digest(self) -> str | None:
        return self.model.digest if self.model else None

    @functools.cached_property
    def terms(self) -> list[Term]:
        return self.predictor.terms if self.predictor else [Slope.declare(self.name)]

    def column(self, kind: str) -> str:
        return kind + self.suffix


@dataclass(frozen=True)
class Job:
    scores: tuple[Score, ...]
    prevalences: Prevalences | None
    keep: tuple[str, ...]
    use_pages: bool
    z: float  # how many standard errors an interval reaches to each side
    disagreement: tuple[float, float] | None  # the least odds ratio, and the least higher risk
    matches_means: bool
    by: str | None  # the site column, if levels are counted
    requires_site: bool
    # The patients' prevalence, if the formula takes risks there and it is not the scaled one.
    clinical: float | None = None
    key: str | None = None  # one of `keep`
    intervals: bool = False
    challenger: "Job | None" = None  # a job of one score, which runs in the shadow of this one
    obstacle: str | None = None  # if this is a challenger, why it scores nothing
    is_watched: bool = False  # its result goes to a folder, where the next night finds it

    @property
    def patients_prevalences(self) -> tuple[float, ...]:
        """What the mean risk must come to, at each site, if the formula fits the records."""
        if self.clinical is not None:
            return (self.clinical,)
        return self.prevalences.values if self.prevalences else ()

    @property
    def ratios(self) -> list[tuple[float, ...]]:
        """The odds ratios of each score, and then of the challenger."""
        others = self.challenger.ratios if self.challenger else []
        return [score.odds_ratios for score in self.scores] + others

    def with_ratios(self, ratios: Sequence[Sequence[float]]) -> "Job":
        scores = tuple(
            dataclasses.replace(score, odds_ratios=tuple(found))
            for score, found in zip(self.scores, ratios, strict=False)
        )
        challenger = self.challenger and self.challenger.with_ratios(ratios[-1:])
        job = dataclasses.replace(self, scores=scores, challenger=challenger)
        return job if ratios[-1] else job.with_obstacle(UNSCALABLE)

    def with_obstacle(self, obstacle: str) -> "Job":
        """Return the job whose challenger scores nothing."""
        own = self.challenger
        own = own and dataclasses.replace(own, obstacle=own.obstacle or obstacle)
        return dataclasses.replace(self, challenger=own)

    def reads_as(self, other: "Job") -> bool:
        """Tell whether the other job's columns are among this one's, and are read alike."""
        ours = TextOptions.of_terms(t for t in self.terms if t.column in other.needs.predictors)
        is_alike = ours == TextOptions.of_terms(other.terms)
        uses = [{(term.column, term.reads_levels) for term in job.terms} for job in (self, other)]
        return is_alike and {use for use in uses[0] if use[0] in other.needs.predictors} == uses[1]

    @property
    def columns(self) -> list[str]:
        """Those that the result gets for its own scores."""
        kinds = ["risk"] + ["scaled_risk"] * bool(self.prevalences)
        kinds += [f"{kind}_{end}" for kind in kinds for end in ("low", "high")] * self.intervals
        kinds += ["flagged"] * (self.scores[0].threshold is not None)
        columns = [score.column(kind) for score in self.scores for kind in kinds]
        return columns + ["disagree"] * bool(self.disagreement)

    def without_sites(self) -> "Job":
        """Return the job that counts all records as one unnamed site."""
        return dataclasses.replace(self, by=NO_COLUMN)

    @functools.cached_property
    def counted(self) -> list[CountedColumn]:
        """The columns whose levels are counted, each by the first term that uses it."""
        terms: dict[str, Term] = {}
        for term in (term for score in self.scores for term in score.terms):
            terms.setdefault(term.column, term)
        return [CountedColumn(term) for name, term in terms.items() if not is_named_like_ids(name)]

    @property
    def site_term(self) -> Factor | None:
        return self.prevalences.term if self.prevalences else None

    @functools.cached_property
    def terms(self) -> list[Term]:
        terms = [term for score in self.scores for term in score.terms]
        return [*terms, self.site_term] if self.site_term else terms

    @functools.cached_property
    def needs(self) -> Needs:
        site = (self.by,) if self.by else ()
        return Needs.of_terms(
            self.terms, kept=self.keep, labels=site * self.requires_site, optional=site
        )
