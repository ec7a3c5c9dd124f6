"""Matching and auditing, one row at a time."""

import calendar
import collections
import datetime

SIDES = {"l": "L", "left": "L", "r": "R", "right": "R"}
QUADRANTS = {"uoq": "UO", "upper outer": "UO", "liq": "LI", "lower-inner": "LI", "central": "C"}
RANKS = "123045"


def months_later(day, months):
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return datetime.date(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1]))


def place(row):
    return SIDES.get((row["side"] or "").lower()), QUADRANTS.get((row["quadrant"] or "").lower())


def match(findings, registry, through, months, descriptors):
    """Return each finding's status, cancer and cancer_in_window."""
    firsts = [number for number, row in enumerate(findings) if row not in findings[:number]]

    def judge(number, row):
        day = row["exam_date"]
        if day and months_later(day, months) > through:
            return "incomplete_follow_up", None
        if day is None or row["patient_id"] is None:
            return "unmatchable" if number in firsts else "duplicate", None
        own = [entry for entry in registry if entry["patient_id"] == row["patient_id"]]
        undated = [entry for entry in own if entry["diagnosis_date"] is None]
        dated = [entry for entry in own if entry not in undated]
        within = [e for e in dated if day <= e["diagnosis_date"] <= months_later(day, months)]
        in_window = True if within else None if undated else False
        if number not in firsts:
            return "duplicate", in_window
        exact = None not in place(row) and place(row) in map(place, within)
        possible = any(
            all(
                None in pair or pair[0] == pair[1]
                for pair in zip(place(row), place(e), strict=True)
            )
            for e in within + undated
        )
        if possible and not exact:
            return "unmatchable", in_window
        if descriptors and row["birads"] in "0345" and not any(row[name] for name in descriptors):
            return "no_descriptors", in_window
        rivals = sum(
            (other["patient_id"], other["exam_date"], place(other))
            == (row["patient_id"], day, place(row))
            for other in map(findings.__getitem__, firsts)
        )
        return "benign" if not exact else "ambiguous" if rivals > 1 else "cancer", in_window

    judged = [judge(number, row) for number, row in enumerate(findings)]
    return [(status, {"cancer": True, "benign": False}.get(status), w) for status, w in judged]


def audit(findings, positive):
    """Count exams by whether they were read as positive, and whether a cancer followed."""
    exams = collections.defaultdict(list)
    for row in findings:
        if row["cancer_in_window"] is not None:
            exams[row["patient_id"], row["exam_date"]].append(row)
    return collections.Counter(
        (
            max((row["birads"] for row in rows), key=RANKS.index) in positive,
            rows[0]["cancer_in_window"],
        )
        for rows in exams.values()
    )
