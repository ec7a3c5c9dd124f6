"""The tables of `evaluate --by`."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

from oddsmill.cells.levels import level_key
from oddsmill.errors import InputError
from oddsmill.evaluation.accuracy import Accuracy
from oddsmill.evaluation.between_groups import (
    GroupCoefficient,
    GroupMeasure,
    GroupRatio,
    GroupShare,
    Links,
)
from oddsmill.evaluation.bootstrap import Bootstrap
from oddsmill.evaluation.calibration import Calibration
from oddsmill.evaluation.curve import Curve, Targets
from oddsmill.evaluation.group_scores import GroupScores
from oddsmill.evaluation.ranking import RankedSample
from oddsmill.evaluation.tables import Frames, labelled, named, stack_tables
from oddsmill.kernels.arrays import Integers
from oddsmill.kernels.curves import AREA
from oddsmill.options.evaluation import EvaluateOptions
from oddsmill.studies.groups import JOINT
from oddsmill.studies.survey import Survey

# Up to this many groups, every pair is compared.
MOST_PAIRED = 10
# The bootstrap holds a number for each replicate, group and measure of one score.
MOST_DRAWN = 100_000_000


class GroupStudy:
    """The groups that the first pass found, in the order of their keys."""

    def __init__(
        self, survey: Survey, options: EvaluateOptions, targets: Targets, is_brief: bool
    ) -> None:
        self._survey, self._options, self._targets = survey, options, targets
        self._is_brief, columns = is_brief, survey.counts.columns
        keys = [key.split(JOINT) for key in sorted(survey.counts.groups)]
        rows = [[n[k] or None for n, k in zip(columns.values(), key, strict=True)] for key in keys]
        self._columns = pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")
        self._labels = pl.Series("group", map(_label, rows), pl.String)
        self._reference = None
        if options.reference is not None:
            spellings = [level_key(label or "") for label in self._labels]
            if level_key(options.reference) not in spellings:
                raise InputError(
                    f"`reference={options.reference!r}` is no group. The first are "
                    f"{', '.join(repr(label or '') for label in self._labels[:5])}."
                )
            self._reference = spellings.index(level_key(options.reference))

    def tables(self, sample: RankedSample, drawing: Bootstrap) -> Frames:
        assert sample.groups
        study, notes, count = self._survey.study, self._survey.run.notes, len(self._labels)
        curves = sample.groups.curves(sample.curves)
        if not self._targets.fixed:
            drawing = dataclasses.replace(drawing, replicates=0)
        if drawing.replicates * count * self._targets.size > MOST_DRAWN:
            notes.append(
                "The groups' operating points have no intervals, which would take too much memory. "
                "Give fewer groups, operating points or `bootstrap=` replicates."
            )
            drawing = dataclasses.replace(drawing, replicates=0)
        tables = stack_tables(
            named(self._of_score(sample, score, curve, drawing), name, study.birads)
            for score, (name, curve) in enumerate(zip(study.names, curves, strict=True))
        )
        notes += _notes(tables, curves[0])
        return tables | {"groups": self._with_columns(tables["groups"])}

    def _of_score(
        self, sample: RankedSample, score: int, curve: Curve, drawing: Bootstrap
    ) -> Frames:
        assert sample.groups
        options, units = self._options, curve.units
        [drawn], _ = drawing.draw([curve], self._targets)
        accuracy = Accuracy(
            curve,
            None if self._options.is_analytic else drawn,
            self._targets,
            options,
            of_areas=False,
        )
        areas = accuracy.areas().with_columns(reason := accuracy.reasons())
        tables, calibration = {"groups": areas.insert_column(0, self._labels)}, None
        every = np.arange(len(areas))
        if accuracy.points:
            groups = np.tile(every, len(accuracy.points))
            points = accuracy.operating_points().with_columns(reason.gather(groups))
            tables |= self._by_group("operating_points", groups, points)
        if score in sample.groups.risks:
            calibration = sample.calibrate(score, sample.groups.risks.pop(score), units, options)
            table = calibration.table().with_columns(calibration.reasons())
            tables |= self._by_group("calibration", every, table)
        if self._is_brief:
            return tables
        if calibration:
            tables |= self._by_group("calibration_table", *calibration.bins.bands())
            tables |= self._by_group("calibration_curve", *calibration.smooth())
        measures = list(self._measures(accuracy, calibration))
        level = options.confidence, options.interval == "wald"
        pooled = [measure.pooled(*level, _are_small(curve)) for measure in measures]
        types = {"at": pl.Float64, "reason": pl.String}
        pairs = *self._pairs(curve), self._labels, *level
        return tables | {
            "pooled": pl.DataFrame(pooled, schema_overrides=types).with_columns(
                share_patients=units is not None and units.patients is not None,
            ),
            "contrasts": pl.concat(measure.contrasts(*pairs) for measure in measures),
        }

    def _measures(
        self, accuracy: Accuracy, calibration: Calibration | None
    ) -> Iterator[GroupMeasure]:
        units, sizes = accuracy.curve.units, accuracy.curve.sizes
        links = {}
        if units and units.patients is not None:
            influences = {"auc": accuracy.variances[AREA].kept.sum(axis=0)}
            influences |= calibration.influences if calibration else {}
            links = {name: Links(units, sums) for name, sums in influences.items()}
        yield GroupShare("auc", accuracy.area, sizes.min(axis=0), links.get("auc"))
        if calibration:
            curve = accuracy.curve
            control, case = np.sum([curve.controls, curve.cases], axis=1) / curve.records.sum(
                axis=1
            )
            scores = GroupScores(calibration, case / control)
            kinds: dict[str, Callable[..., GroupMeasure]] = {
                "observed_over_expected": partial(
                    GroupRatio, expected=calibration.expected, cases=sizes[1]
                ),
                "intercept": partial(GroupCoefficient, score=scores.intercept),
                "slope": partial(GroupCoefficient, score=scores.slope),
            }
            for name, kind in kinds.items():
                yield kind(name, calibration.estimates[name], sizes.min(axis=0), links.get(name))
        for (of_cases, at), found in zip(self._targets.fixed, accuracy.points, strict=True):
            name = "sensitivity" if of_cases else "specificity"
            yield GroupShare(name, found, sizes[int(of_cases)], at=at)

    def _pairs(self, curve: Curve) -> tuple[Integers, Integers]:
        """Return the groups to compare, and those that they are compared with."""
        count, reference = len(self._labels), self._reference
        if reference is None and count <= MOST_PAIRED:
            first, second = np.triu_indices(count, 1)
            return first, second
        if reference is None:
            # The group with most cases would tend to have more than were expected.
            reference = int(np.argmax(curve.records.sum(axis=0) * (curve.members > 1).all(axis=0)))
        return np.delete(np.arange(count), reference), np.full(count - 1, reference)

    def _by_group(self, name: str, groups: Integers, frame: pl.DataFrame) -> Frames:
        order = np.argsort(groups, kind="stable")
        return labelled({name: frame[order]}, group=self._labels.gather(groups[order]))

    def _with_columns(self, table: pl.DataFrame) -> pl.DataFrame:
        """Put the grouping columns after the score. One whose name is taken gets a prefix."""
        columns = self._columns[np.arange(len(table)) % len(self._columns)]
        if columns.columns == ["group"]:
            return table
        for place, column in enumerate(columns, 1):
            name = column.name
            while name in table.columns or (name != column.name and name in columns.columns):
                name = f"by_{name}"
            table.insert_column(place, column.alias(name))
        return table


def _label(names: list[str | None]) -> str | None:
    """Join the names of several columns, in quotes where that keeps two groups apart."""
    if len(names) == 1:
        return names[0]
    return ", ".join(
        json.dumps(name, ensure_ascii=False)
        if name and ({",", '"'} & set(name) or name == "(blank)")
        else name or "(blank)"
        for name in names
    )


def _are_small(curve: Curve) -> bool:
    """Tell whether pooling on the groups' own errors is biased by half its error or more.

    A group's weight comes from the same records as its value. With n cases a group, that moves the
    mean by about 1 / 2n, while its error is about the inverse root of all cases.
    """
    return curve.runs.count > 1 and bool(curve.runs.count**2 > np.nansum(curve.sizes, axis=1).min())


def _notes(tables: Frames, curve: Curve) -> Iterator[str]:
    parts = [tables[name] for name in ("groups", "calibration_by_group") if name in tables]
    lacking = pl.concat(part.select("group", "reason") for part in parts).drop_nulls("reason")
    if lacking.height:
        causes = lacking.unique("group", keep="first")["reason"].value_counts().sort("reason")
        yield (
            f"{causes['count'].sum():,} of {curve.runs.count:,} groups lack some figures, and may "
            "be left out of pooling for those: "
            f"{'; '.join(f'{reason} ({count:,})' for reason, count in causes.rows())}."
        )
