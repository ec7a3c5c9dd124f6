"""Nominal 95% intervals, over seeded samples from known populations."""

import numpy as np
import polars as pl
import pytest

from tests.evaluation.populations import Design, area_studies


@pytest.mark.parametrize(
    ("design", "samples", "least", "bootstrap"),
    [
        (Design(1000, 0.1), 200, 0.9, None),
        (Design(1000, 0.1, records_each=4), 200, 0.9, None),
        (Design(25_000, 0.01, one_control_in=50), 120, 0.88, None),
        (Design(1000, 0.1, records_each=2), 100, 0.88, 200),
    ],
    ids=["independent", "four records a patient", "controls sampled", "bootstrap"],
)
def test_intervals_cover_and_the_paired_tests_hold_their_size(design, samples, least, bootstrap):
    held = design.coverage(samples, bootstrap=bootstrap)
    assert held.pop("conditional") < 0.8
    assert min(held.values()) >= least, held
    assert np.mean(list(held.values())) < 0.975


def test_independent_takes_a_patients_records_as_separate_and_so_covers_too_little():
    assert Design(300, 0.2, records_each=4).coverage(40, independent=True)["auc"] < 0.9


@pytest.mark.parametrize(("b", "least"), [(1, 0.93), (0.5, 0.9)])
@pytest.mark.parametrize(
    ("cases", "controls"), [(10, 10), (10, 300), (30, 30), (30, 3000), (100, 300)]
)
def test_the_areas_interval_covers_with_few_cases_and_high_areas(cases, controls, b, least):
    areas = [0.6, 0.85, 0.9, 0.95, 0.98, 0.99]
    found = pl.DataFrame(area_studies(cases, controls, areas, b, 10_000)["scenarios"])
    assert found["coverage"].min() >= least
    assert found["wald_coverage"].min() < least
