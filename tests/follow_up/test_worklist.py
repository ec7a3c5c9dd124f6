import datetime
import json
import math
import stat
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill.cli import app
from oddsmill.follow_up import highest, newly_flagged, stored, worklist

pytestmark = pytest.mark.filterwarnings("ignore::oddsmill.SetAsideWarning")
SHAPES = {"round": 0, "oval": -0.5, "irregular": 1.25}
TERMS = [
    {"column": "shape", "levels": SHAPES},
    {"column": "age", "slope": 0.03, "range": [18, 100]},
    {"column": "smoker", "slope": 0.4},
]
MODEL = oddsmill.Model(name="m", intercept=-4, prevalence=0.1, terms=TERMS)
ROWS = 900


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("records").mkdir()


def draw(rows=ROWS, first=0, seed=1):
    """Risks tie often, and one age in a hundred is out of range."""
    generator = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "id": [f"{number:05d}" for number in generator.permutation(rows) + first],
            "site": pl.Series(["2", "10", "north", None]).gather(generator.integers(4, size=rows)),
            "shape": generator.choice(list(SHAPES), rows),
            "age": generator.choice([40, 50, 60, 70, 140], rows, p=[0.2, 0.35, 0.24, 0.2, 0.01]),
            "smoker": generator.integers(2, size=rows),
        }
    )


def store(frame, files=3, suffix="parquet"):
    for number, part in enumerate(frame.iter_slices(-(-len(frame) // files))):
        getattr(part, f"write_{suffix}")(f"records/{number}.{suffix}")


def score(records="records", **options):
    options = {"model": MODEL, "key": "id", "keep": "site", "threshold": 0.2} | options
    return oddsmill.score(records, out="scores", drift=False, **options)


def listed(**options):
    return pl.DataFrame(oddsmill.worklist("scores", **options)["worklist"])


def twin(frame, top, by=None):
    """Return the ids of the highest risks in each group. Python's sort is stable."""
    groups = {}
    for row in frame.filter(pl.col("age") <= 100).iter_rows(named=True):
        odds = SHAPES[row["shape"]] + 0.03 * row["age"] + 0.4 * row["smoker"]
        groups.setdefault(by and row[by], []).append((round(odds, 9), row["id"]))
    return {
        group: [name for _, name in sorted(rows, key=lambda row: -row[0])[:top]]
        for group, rows in groups.items()
    }


def ranked(table):
    return table.drop_nulls("rank")


@pytest.mark.parametrize(
    ("files", "workers", "format"), [(1, 1, "arrow"), (7, 3, "arrow"), (4, 2, "parquet")]
)
def test_the_highest_risks_are_listed_and_ties_go_by_input_order(
    files, workers, format, monkeypatch
):
    monkeypatch.setattr(highest, "FEWEST_WAITING", 8)
    monkeypatch.setattr(stored, "NEAR_ROWS", 5)
    monkeypatch.setattr(stored._ArrowPart, "partition_rows", 100)
    store(frame := draw(), files)
    score(format=format)
    result = oddsmill.worklist("scores", top=40, workers=workers)
    table = ranked(pl.DataFrame(result["worklist"]))
    assert table["id"].to_list() == twin(frame, 40)[None]
    assert table["rank"].to_list() == list(range(1, 41))
    assert "same risk as the last" in result.summary.notes[0]
    table, expected = ranked(listed(top=9, by="site", workers=workers)), twin(frame, 9, "site")
    assert table["id"].to_list() == [
        i for site in ("2", "10", "north", None) for i in expected[site]
    ]
    assert table["term_1"].null_count() == 0


def test_terms_are_those_that_raise_the_risk_against_a_typical_record():
    store(frame := draw())
    score()
    median = frame.filter(pl.col("age") <= 100)["age"].median()
    for row in ranked(listed(top=ROWS)).join(frame, "id").iter_rows(named=True):
        effects = {
            f"shape: {row['shape']}": SHAPES[row["shape"]],
            f"age: {row['age']} (against {median:g})": 0.03 * (row["age"] - median),
            "smoker: 1 (against 0)": 0.4 * row["smoker"],
        }
        raising = sorted((w for w in effects if effects[w] > 0), key=effects.get, reverse=True)
        assert [row[f"term_{n}"] for n in (1, 2, 3)] == [*raising, None, None, None][:3]
        for number, words in enumerate(raising, 1):
            assert row[f"odds_ratio_{number}"] == pytest.approx(math.exp(effects[words]))


def test_interactions_and_bands_are_split_as_explain_splits_them():
    terms = [TERMS[0], {"column": "age", "cuts": [45, 65], "effects": [0, 0.2, 0.7]}, TERMS[2]]
    joints = [
        {"of": [["shape", "irregular"], ["smoker", None]], "effect": 2.0},
        {"of": [["shape", "round"], ["age", 2]], "effect": -0.3},
    ]
    model = oddsmill.Model(intercept=-4, terms=terms, interactions=joints)
    store(
        frame := pl.DataFrame(
            {"id": ["a"], "site": "1", "shape": "irregular", "age": 70, "smoker": 1}
        )
    )
    score(model=model)
    [row] = listed(terms=5).to_dicts()
    shown = {row[f"term_{n}"]: row[f"odds_ratio_{n}"] for n in range(1, 6)}
    assert row["term_1"] == "shape: irregular with smoker: 1 (against 0)"
    explained = oddsmill.explain(frame, model=model, where={"id": "a"})["descriptors"].to_pylist()
    alone = {words.split(":")[0]: r for words, r in shown.items() if " with " not in words}
    alone["(interactions)"] = math.prod(r for words, r in shown.items() if " with " in words)
    assert alone == pytest.approx({each["column"]: each["odds_ratio"] for each in explained})


@pytest.mark.parametrize("format", ["arrow", "parquet"])
def test_records_set_aside_are_listed_but_not_superseded_rows(format, monkeypatch):
    monkeypatch.setattr(worklist, "BLOCK_ROWS", 2)
    frame = draw()
    bad, good = (frame.filter(pl.col("age") == age) for age in (140, 70))
    store(frame)
    later = pl.concat(
        [
            bad[:2].with_columns(age=pl.lit(40, pl.Int64)),
            good[:1].with_columns(shape=pl.lit("star")),
        ]
    )
    later.write_parquet("records/9.parquet")
    score(latest_wins=True, format=format)
    table = listed(top=ROWS)
    aside = table.filter(pl.col("rank").is_null())
    assert aside.select(
        "id", "site", "set_aside", "set_aside_column", "set_aside_value"
    ).rows() == [
        *((*row, "out of range", "age", "140") for row in bad[2:].select("id", "site").rows()),
        (good["id"][0], good["site"][0], "unknown level", "shape", "star"),
    ]
    assert sorted(table["id"]) == sorted(frame["id"])
    assert listed(set_aside=False)["rank"].null_count() == 0


def test_new_lists_what_was_not_flagged_or_set_aside_in_the_previous_run(monkeypatch):
    monkeypatch.setattr(newly_flagged, "MOST_KEYS", 40)
    store(frame := draw())
    before = pl.DataFrame(score(latest_wins=True).table)
    assert set(ranked(listed(new=True))["id"]) == set(before.filter("flagged")["id"])
    # Some records are corrected, some are sent again as they were, and the rest are new.
    again = frame[:60].with_columns(shape=pl.lit("irregular"))
    pl.concat([again, frame[300:360], draw(300, ROWS, 2)]).write_parquet("records/9.parquet")
    now = pl.DataFrame(score(latest_wins=True).table).unique("id", keep="last")
    table = listed(new=True)
    for own, test in (
        (ranked(table), "flagged"),
        (table.drop_nulls("set_aside"), pl.col("risk").is_null()),
    ):
        expected = set(now.filter(test)["id"]) - set(before.filter(test)["id"])
        assert sorted(own["id"]) == sorted(expected) != []
    assert ranked(listed(new=True, top=5))["id"].to_list() == table["id"][:5].to_list()


def test_a_key_that_changes_its_type_is_not_new():
    frame = draw().with_columns(pl.col("id").cast(pl.Int64))
    score(frame)
    score(frame.cast({"id": pl.String}))
    assert listed(new=True).height == 0


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_terms_follow_the_preparation_and_a_filter(suffix):
    frame = draw()
    store(frame.rename({"shape": "form"}).with_columns(pl.col("age") * 12), suffix=suffix)
    steps = {"rename": {"form": "shape"}, "derive": {"age": "age / 12"}, "filter": "age < 65"}
    score(key=None, keep="id", **steps)
    table = listed(top=30)
    assert table["id"].to_list() == twin(frame.filter(pl.col("age") < 65), 30)[None]
    assert table["term_1"].to_list() == ["shape: irregular"] * 30


@pytest.mark.parametrize("key", ["id", None])
def test_an_input_that_changed_or_went_is_named_and_its_records_stay_listed(key):
    store(frame := draw())
    score(key=key, keep="id")
    frame[:300].reverse().write_parquet("records/0.parquet")
    Path("records/1.parquet").unlink()
    with pytest.warns(oddsmill.ResultWarning, match="1.parquet is gone") as caught:
        table = ranked(listed(top=50))
    assert ("not as they were scored" if key else "0.parquet has changed") in str(caught[0].message)
    assert table["id"].to_list() == twin(frame, 50)[None]
    is_intact = table["id"].is_in(frame[600:]["id"].to_list())
    assert table["term_1"].is_not_null().equals(is_intact)
    assert table["note"].is_null().equals(is_intact)


def test_the_records_of_a_frame_can_be_given_again():
    score(frame := draw())
    with pytest.warns(oddsmill.ResultWarning, match="a frame.*records="):
        assert listed()["term_1"].count() == 0
    assert ranked(listed(records=frame))["term_1"].null_count() == 0


def test_terms_come_from_the_version_of_a_delta_table_that_was_scored():
    (frame := draw()).write_delta("table")
    score("table")
    frame.reverse().write_delta("table", mode="overwrite")
    assert ranked(listed())["term_1"].null_count() == 0


def test_scaled_risks_decide_and_a_second_model_must_be_named():
    store(frame := draw().drop_nulls("site"))
    other = MODEL.model_copy({"name": "other"})
    score(
        model=[MODEL, other], prevalence={"2": 0.001, "10": 0.6, "north": 0.001}, scaling="formula"
    )
    with pytest.raises(oddsmill.UsageError, match="score="):
        listed()
    table = ranked(listed(score="other", top=20))
    assert table["id"].to_list() == twin(frame, 20, "site")["10"]
    assert "scaled_risk_other" in table.columns
    assert "risk_m" not in table.columns


def test_without_kept_columns_the_list_leads_back_to_file_and_row():
    store(frame := draw())
    score(key=None, keep=None)
    found = [pl.read_parquet(file)["id"][row] for file, row in listed(top=9)["file", "row"].rows()]
    assert found == twin(frame, 9)[None] + frame.filter(age=140)["id"].to_list()


def test_a_result_of_the_first_release_gives_a_list():
    for name in ("scores", "flags"):
        folder = Path(__file__).parents[1] / "releases" / "0.1.0" / name
        first = json.loads((folder / "_run.json").read_text())["scores"][0]["name"]
        table = ranked(pl.DataFrame(oddsmill.worklist(folder, top=5, score=first)["worklist"]))
        risk = [
            column for column in table.columns if column.removesuffix(f"_{first}").endswith("risk")
        ][-1]
        assert table[risk].equals(
            pl.DataFrame(oddsmill.read(folder))[risk].top_k(5).sort(descending=True)
        )


def test_a_held_night_is_not_listed_and_is_told_of():
    store(draw())
    score(hold=True)
    with pytest.raises(oddsmill.HeldError):
        score(hold=True, model=MODEL.model_copy({"intercept": 0}))
    with pytest.warns(oddsmill.ResultWarning, match="later night is held"):
        assert listed()["risk"].max() < 0.5


@pytest.mark.parametrize(
    ("scoring", "options", "words"),
    [
        ({}, {"by": "shape"}, "must be a column that the scores keep"),
        ({"keep": "tags"}, {"by": "tags"}, "holds lists"),
        ({"key": None}, {"new": True}, "without a key"),
        ({"threshold": None}, {"new": True}, "without a threshold"),
        ({}, {"out": "list.txt"}, r"\.csv, \.xlsx or \.parquet"),
        ({}, {"out": "scores/list.parquet"}, "outside the folder"),
    ],
)
def test_wrong_usage_names_its_cause(scoring, options, words):
    score(draw(50).with_columns(tags=[1]), **scoring)
    with pytest.raises(oddsmill.UsageError, match=words):
        listed(**options)


def test_the_command_writes_a_file_as_private_as_the_scores_and_prints_no_id(capsys):
    store(frame := draw().with_columns(id="SECRET" + pl.col("id"), rank=datetime.date(2026, 1, 2)))
    Path("records/0.parquet").chmod(0o600)
    score(keep="rank")
    for _ in range(2):
        assert not app(["worklist", "scores", "--out", "list.csv", "--json"], standalone_mode=False)
        printed = capsys.readouterr()
        assert "SECRET" not in printed.out + printed.err
    facts = json.loads(printed.out)
    assert (facts["ranked"], facts["listed_set_aside"]) == (100, len(frame.filter(age=140)))
    assert stat.S_IMODE(Path("list.csv").stat().st_mode) == 0o600
    assert pl.read_csv("list.csv").columns[:3] == ["list_rank", "id", "rank"]


@pytest.mark.parametrize(
    ("ids", "risks", "new"),
    [
        ([1, 2, 3, 4], [0.9, 0.8, 0.1, None], [2]),
        ([2, 1, 3, 4], [0.9, 0.8, 0.7, None], [2]),
        ([1, 2, 3, 4], [0.9, 0.1, 0.7, 0.6], [4]),
    ],
    ids=["same rows", "another order", "a mended row"],
)
def test_a_rescoring_is_compared_row_by_row_only_where_the_rows_agree(tmp_path, ids, risks, new):
    job = {"risk": "p", "key": "id", "threshold": 0.5, "max_rejected": 1, "out": tmp_path / "out"}
    for columns in ({"id": [1, 2, 3, 4], "p": [0.9, 0.1, 0.7, None]}, {"id": ids, "p": risks}):
        oddsmill.score(pl.DataFrame(columns), details=True, **job)
    assert oddsmill.worklist(job["out"], new=True)["worklist"]["id"].to_pylist() == new
