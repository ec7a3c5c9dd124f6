"""Prepared records give what the same records give when Polars has prepared them first."""

import datetime as dt
import functools
import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import oddsmill
from oddsmill.prepare import selecting
from tests import samples, twins

ROWS, CODES = 3000, {"C": "circumscribed", "I": "indistinct", "S": "spiculated"}
WANTED = samples.records(ROWS).with_columns(
    patient_id=pl.col("id") // 3,
    exam_date=pl.lit(dt.date(2025, 1, 1)) + pl.duration(days=pl.col("id") // 5),
    age=pl.col("age").first().over(pl.col("id") // 3),
    size=pl.col("size").round(),
    cancer=(pl.col("id").hash() % 100 < pl.col("size")),
)
PATIENTS = WANTED.select("patient_id", at_entry="age").unique().sort("at_entry", "patient_id")
STORED = WANTED.drop("age", "size").with_columns(
    pl.col("margins").replace({new: old for old, new in CODES.items()}),
    size_um=WANTED["size"] * 1e3,
)
STORED = STORED.rename({"margins": "Mass Margin", "density": "Dens"})
FILTER = "exam_date >= DATE '2025-06-01' AND (id % 7 <> 0 OR site = 'north')"
PASSING = WANTED.filter(
    pl.col("exam_date") >= dt.date(2025, 6, 1),
    (pl.col("id") % 7 != 0) | (pl.col("site") == "north"),
)


def recipe(patients=PATIENTS, **changes):
    return {
        "rename": {"Mass Margin": "margins", "Dens": "density"},
        "recode": {"margins": CODES},
        "join": [{"records": patients, "on": "patient_id"}],
        "derive": {"size": "size_um / 1000", "age": "at_entry"},
        "filter": FILTER,
    } | changes


def write(folder, form="parquet", records=STORED):
    folder.mkdir(exist_ok=True)
    for number, part in enumerate(records.iter_slices(1000)):
        path = folder / f"{number}.{form}"
        if form == "parquet":
            pq.write_table(part.to_arrow(), path, row_group_size=130)
        else:
            (part.write_csv if form == "csv" else part.write_ipc)(path)
    return folder


def expected(records):
    return samples.close(twins.risks(samples.MODEL, records.to_dicts()))


@pytest.mark.parametrize("form", ["parquet", "polars", "arrow", "csv", "frame", "lazy", "pandas"])
def test_every_source_gives_the_risks_and_the_origins(tmp_path, form):
    frames = {"frame": STORED, "lazy": STORED.lazy(), "pandas": STORED.to_pandas()}
    records = (
        frames.get(form) if form in frames else write(tmp_path, form.replace("polars", "parquet"))
    )
    run = samples.run(records, prepare=recipe(), decoder="polars" if form == "polars" else "pages")
    assert run.table["risk"].to_pylist() == expected(PASSING)
    assert (
        run.table["row"].to_pylist()
        == (PASSING["id"] % (ROWS if form in frames else 1000)).to_list()
    )
    assert (run.summary.rows, run.summary.filtered) == (ROWS, ROWS - len(PASSING))
    if form == "pandas":
        assert run.table.to_pandas().index.tolist() == PASSING["id"].to_list()


def test_levels_are_counted_for_the_passing_rows_alone(tmp_path):
    keep = ["id", "margins", "size", "exam_date", "density"]
    run = samples.run(write(tmp_path / "in"), prepare=recipe(), keep=keep, out=tmp_path / "a")
    plain = samples.run(PASSING, keep=keep, out=tmp_path / "b")
    assert run.table.to_pylist() == plain.table.to_pylist()
    assert run["levels"].to_pylist() == plain["levels"].to_pylist()


def test_renamed_recoded_and_filtered_columns_stay_with_the_page_decoder(tmp_path):
    run = samples.run(write(tmp_path), prepare=recipe(filter="id % 2 = 0"))
    assert run.summary.column_chunks["polars"] == 0 < run.summary.column_chunks["pages"]


def test_a_rejected_row_leads_back_to_its_file(tmp_path):
    records = WANTED.with_columns(
        margins=pl.when(pl.col("id").is_in([5, 2501])).then(pl.lit("odd")).otherwise("margins"),
        size=pl.when(~pl.col("id").is_in([7, 2502])).then("size"),
    )
    run = samples.run(write(tmp_path, records=records), filter="1 / (id - 1999) <> 0 AND id > 900")
    found = [(r["file"][-9:], r["row"], r["reason"]) for r in run["rejected"].to_pylist()]
    assert found == [
        ("1.parquet", 999, "not finite"),
        ("2.parquet", 501, "unknown level"),
        ("2.parquet", 502, "blank"),
    ]
    assert (run.summary.filtered, run.summary.set_aside, run.summary.scored) == (901, 3, 2096)


@pytest.fixture
def surveyed(monkeypatch):
    """The rows for which the filter is evaluated."""
    rows, passes = [], selecting._passes
    monkeypatch.setattr(selecting, "_passes", lambda b: rows.append(b.partition.rows) or passes(b))
    return rows


@pytest.mark.parametrize(
    ("sql", "most"),
    [
        *((f"id {op} 1130", 1870) for op in ("<", "<=", ">", ">=")),
        ("1129 < id", 1870),
        ("id <= 1129.5", 1130),
        ("id = 1130 OR id IN (3, 2999)", 350),
        ("id BETWEEN 129 AND 130 OR id BETWEEN 500 AND 520", 520),
        ("exam_date = '2025-03-01'", 260),
        ("year(exam_date) = 2026", 1220),
        ("text = '00007'", 130),
        ("text = 7 OR id = 4", ROWS),
        ("NOT id > 5", ROWS),
    ],
)
@pytest.mark.parametrize("decoder", ["pages", "polars"])
def test_statistics_skip_row_groups_and_change_nothing(tmp_path, surveyed, sql, most, decoder):
    records = WANTED.with_columns(text=pl.col("id").cast(pl.String).str.zfill(5))
    run = samples.run(write(tmp_path, records=records), filter=sql, keep="id", decoder=decoder)
    assert sum(surveyed) <= most
    assert run.table.equals(samples.run(records, filter=sql, keep="id").table)


def test_partitions_are_skipped_unread_and_may_lack_columns(tmp_path, surveyed):
    for year, records in ((2025, WANTED.drop("age")), (2026, WANTED)):
        write(tmp_path / f"year={year}", records=records)
    run = samples.run(tmp_path, rename={"year": "y"}, filter="y >= 2026", keep="y")
    assert run.table["risk"].to_pylist() == expected(WANTED)
    assert set(run.table["y"].to_pylist()) == {"2026"}
    assert (surveyed, run.summary.filtered) == ([], ROWS)


def test_a_long_row_group_is_cut_among_workers(tmp_path):
    records = samples.records(300_000)
    records.write_parquet(tmp_path / "a.parquet", row_group_size=len(records))
    run = samples.run(tmp_path, filter="age > 40", workers=4)
    passing = records.filter(pl.col("age") > 40)
    assert np.array_equal(run.table["row"], passing["id"])
    assert run.table["risk"].equals(samples.run(passing).table["risk"])


def test_a_night_scores_only_what_changed(tmp_path, surveyed):
    def night(patients=PATIENTS, **changes):
        surveyed.clear()
        return samples.run(tmp_path / "in", prepare=recipe(patients, **changes), out=tmp_path / "o")

    def passing(first, end):
        return PASSING["id"].is_between(first, end, "left").sum()

    write(tmp_path / "in", records=STORED[:2000])
    assert night().summary.work.scored_rows == passing(0, 2000)
    STORED[2000:].write_parquet(tmp_path / "in" / "2.parquet")
    assert (night().summary.work.scored_rows, sum(surveyed)) == (passing(2000, ROWS), 1000)
    run = night()
    assert (run.summary.work.scored_rows, surveyed) == (0, [])
    assert (run.summary.filtered, run.summary.scored) == (ROWS - len(PASSING), len(PASSING))

    is_changed = pl.col("patient_id") == 500
    patients = PATIENTS.with_columns(at_entry=pl.when(is_changed).then(20).otherwise("at_entry"))
    now = PASSING.with_columns(age=pl.when(is_changed).then(20).otherwise("age"))
    run = night(patients.reverse())
    assert run.summary.work.scored_rows == passing(1000, 2000)
    assert run.table["risk"].to_pylist() == expected(now)

    next((tmp_path / "o").glob("part-*")).unlink()
    assert night(patients.reverse()).table["risk"].to_pylist() == expected(now)
    run = night(derive={"size": "size_um / 500", "age": "at_entry"})
    assert run.table["risk"].to_pylist() == expected(PASSING.with_columns(size=2 * pl.col("size")))


def test_other_processes_give_the_same(tmp_path):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        run = samples.run(
            write(tmp_path / "in"), prepare=recipe(), executor=pool, out=tmp_path / "o"
        )
    assert run.table["risk"].to_pylist() == expected(PASSING)


def test_files_may_have_the_old_name_or_the_new(tmp_path):
    write(tmp_path, records=WANTED[:1000])
    WANTED[1000:].rename({"margins": "Margin"}).write_parquet(tmp_path / "1.parquet")
    with pytest.raises(oddsmill.InputError, match=r"rename=\{'Margin': 'margins'}"):
        samples.run(tmp_path)
    assert samples.risks(tmp_path, rename={"Margin": "margins"}) == expected(WANTED)


def test_two_columns_may_swap_their_names():
    records = WANTED.cast({"age": pl.Float64})
    options = {"outcome": "cancer", "predictors": ["size", "age"]}
    swap = {"size": "age", "age": "size"}
    fitted = oddsmill.fit(records.rename(swap), rename=swap, **options)
    assert fitted.model.digest == oddsmill.fit(records, **options).model.digest


def test_types_drop_and_optional_are_as_for_ingest():
    records = WANTED.drop("margins").with_columns(Size=pl.col("size").cast(pl.String), size=0)
    prepare = {"drop": ["size"], "rename": {"Size": "size"}, "types": {"size": "number"}}
    run = samples.run(records, prepare=prepare | {"optional": ["margins"]}, keep="size")
    assert run.table["size"].to_pylist() == WANTED["size"].to_list()
    assert run.table["risk"].to_pylist() == expected(WANTED.with_columns(margins=None))


@pytest.mark.parametrize("form", ["parquet", "csv", "joined"])
def test_recoded_numbers_stay_numbers(tmp_path, form):
    options = {"outcome": "cancer", "predictors": "size"}
    prepare = {"recode": {"size": {"20": "", "21": 22.5}}}
    records = write(tmp_path, form.replace("joined", "csv"), WANTED)
    if form == "joined":
        prepare["join"] = [{"records": records, "on": "id", "columns": "size"}]
        records = WANTED.drop("size")
    with pytest.warns(oddsmill.SetAsideWarning):
        fitted = oddsmill.fit(records, prepare=prepare, **options)
    plain = WANTED.filter(pl.col("size") != 20).with_columns(pl.col("size").replace(21, 22.5))
    assert fitted.model.intercept == pytest.approx(oddsmill.fit(plain, **options).model.intercept)


def test_objects_are_prepared_too(bucket, tmp_path):
    assert samples.risks(bucket.upload(write(tmp_path)), prepare=recipe()) == expected(PASSING)


def test_a_derived_column_does_not_share_a_pandas_frames_memory():
    records = WANTED.to_pandas()
    table = samples.run(records, derive={"copy": "size"}, keep="copy").table
    records.loc[0, "size"] = -1
    assert table["copy"].to_pylist() == WANTED["size"].to_list()


def test_a_csv_file_is_read_as_for_a_model(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "Margins;Size CM;density;age;site\nNA;1,5;A;50;NA\n-;2;;NA;x\nS;NA;4;50;NA\n"
    )
    recode = {"density": {"a": 1, "": 2}, "margins": CODES}
    derive = {"size": "coalesce(size_cm, 0) * 10", "age": "if(site = 'NA', age, 70)"}
    rows = {"margins": [None, None, "spiculated"], "size": [15, 20, 0], "density": [1, 2, 4]}
    wanted = pl.DataFrame(rows | {"age": [50, 70, 50]})
    assert samples.risks(path, prepare={"recode": recode, "derive": derive}) == expected(wanted)


@pytest.mark.parametrize("scale", [1, 10**9])
@pytest.mark.parametrize("kind", [pl.Int64, pl.String, pl.Float64, "floats as text"])
def test_a_record_with_no_row_to_join_is_set_aside(scale, kind):
    table = pl.DataFrame({"k": [3 * scale, None, scale, None], "age": [70, 1, 50, 1]})
    keys = pl.Series([scale, 2, None, 3 * scale])
    keys = keys.cast(pl.Float64).cast(pl.String) if isinstance(kind, str) else keys.cast(kind)
    records = WANTED[:4].drop("age").with_columns(k=keys)
    join = {"records": table, "on": "k"}
    run = samples.run(records, prepare={"join": [join]}, keep="age")
    assert run.table["age"].to_pylist() == [50, None, None, 70]
    assert set(run["rejected"]["reason"].to_pylist()) == {"no row to join"}
    blank = {"join": [join | {"unmatched": "blank"}], "derive": {"age": "coalesce(age, 40)"}}
    assert samples.run(records, prepare=blank).summary.scored == 4


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"join": [{"records": pl.concat([PATIENTS] * 2), "on": "patient_id"}]}, "repeats"),
        ({"join": [{"records": PATIENTS, "on": "id"}]}, "no columns named 'id'"),
        ({"join": [{"records": PATIENTS.with_columns(site=1), "on": "patient_id"}]}, "Both"),
        ({"rename": {"Dens": "site"}}, "both be named 'site'"),
        ({"rename": {"Dns": "density"}}, "renames 'Dns'"),
        ({"recode": {"Dens": {}}}, "recodes 'Dens'"),
        ({"types": {"Dens": "text"}}, "gives a type to 'Dens'"),
        ({"filter": "exam_day > 1"}, "no column 'exam_day'"),
        ({"filter": "exam_date"}, "In the filter, a value of the type date"),
        ({"filter": "id < 0"}, "leaves none of the 3,000"),
        ({"split": {"site": "-"}}, "only ingest"),
        ({"filters": "id"}, "is it 'filter'"),
    ],
)
def test_a_wrong_preparation_is_named(changes, words):
    with pytest.raises(oddsmill.OddsmillError, match=words):
        samples.run(STORED, prepare=recipe(**changes))


def test_the_studies_see_the_prepared_records(tmp_path):
    records, prepare = write(tmp_path), recipe(filter=f"{FILTER} AND patient_id <> 77123")
    prepare["derive"] |= {"unused": "if(patient_id = 77123, 1, 0)"}
    options = {
        "outcome": "cancer",
        "predictors": ["size", "margins", "age"],
        "not_present": "margins",
    }
    fitted, plain = (
        oddsmill.fit(records, prepare=prepare, **options),
        oddsmill.fit(PASSING, **options),
    )
    assert fitted.model.digest == plain.model.digest
    facts = fitted.model.provenance
    assert (facts["rename Dens"], facts["derive size"]) == ("density", "size_um / 1000")
    assert "77123" not in json.dumps([facts, fitted.summary], default=str)

    options = {"outcome": "cancer", "model": samples.model()}
    sweep = functools.partial(oddsmill.sweep, thresholds=[0.02, 0.1])
    for verb, table in ((oddsmill.evaluate, "auc"), (sweep, "sweep")):
        result = verb(records, prepare=prepare, **options)
        assert result[table].equals(verb(PASSING, **options)[table])
        assert result.summary["filtered"] + result.summary["records"] == result.summary["rows"]
    options = {"model": samples.model(), "where": {"id": 2500}}
    explained = oddsmill.explain(records, prepare=prepare, **options)
    assert explained["risks"].equals(oddsmill.explain(PASSING, **options)["risks"])


@pytest.mark.parametrize("form", ["parquet", "csv", "frame"])
def test_match_and_audit_see_the_prepared_records(tmp_path, form):
    drawn = oddsmill.simulate_registry(3000, sites=1)
    findings, names = pl.DataFrame(drawn["records"]), {"patient_id": "pid", "exam_date": "day"}
    given = {"registry": drawn["registry"], "complete_through": drawn.summary["complete_through"]}
    steps = {"rename": {new: old for old, new in names.items()}, "filter": "day(exam_date) > 9"}
    stored, passing = findings.rename(names), findings.filter(pl.col("exam_date").dt.day() > 9)
    stored = stored if form == "frame" else write(tmp_path, form, stored)
    matched = oddsmill.match(stored, derive={"y": "year(exam_date)"}, **steps, **given)
    plain = oddsmill.match(passing, **given)
    assert matched["flow"].equals(plain["flow"])
    assert matched["records"]["y"].to_pylist() == passing["exam_date"].dt.year().to_list()
    with pytest.raises(oddsmill.InputError, match="cannot be prepared"):
        oddsmill.match(stored, derive={"y": "1 / (day(exam_date) - 20)"}, **steps, **given)

    labelled = pl.DataFrame(oddsmill.match(findings, **given)["records"])
    audited = oddsmill.audit(labelled.rename(names), **steps)
    wanted = oddsmill.audit(labelled.filter(pl.col("exam_date").dt.day() > 9))
    assert audited["audit"].equals(wanted["audit"])


@pytest.mark.parametrize("form", ["frame", "csv"])
def test_match_prepares_its_registry(tmp_path, form):
    drawn = oddsmill.simulate_registry(3000, sites=1, prevalence=0.05)
    registry, early = pl.DataFrame(drawn["registry"]), pl.col("diagnosis_date").dt.day() < 15
    stored = registry.rename({"patient_id": "pid"})
    stored = stored if form == "frame" else write(tmp_path, form, stored)
    steps = {"rename": {"pid": "patient_id"}, "filter": "day(diagnosis_date) < 15"}
    match = functools.partial(
        oddsmill.match, drawn["records"], complete_through=drawn.summary["complete_through"]
    )
    flow = match(registry=stored, registry_prepare=steps)["flow"]
    assert flow.equals(match(registry=registry.filter(early))["flow"])
    assert not flow.equals(match(registry=registry)["flow"])


def test_one_file_serves_ingest_and_score(tmp_path, model_file):
    (tmp_path / "steps").mkdir()
    PATIENTS.write_csv(tmp_path / "steps" / "patients.csv")
    (spec := tmp_path / "steps" / "prepare.toml").write_text(
        f'filter = "{FILTER}"\nrename = {{"Mass Margin" = "margins", Dens = "density"}}\n'
        '[recode.margins]\nC = "circumscribed"\nI = "indistinct"\nS = "spiculated"\n'
        '[derive]\nsize = "size_um / 1000"\n[[join]]\nrecords = "patients.csv"\non = "patient_id"\n'
    )
    records = write(tmp_path / "in", "csv")
    ingested = oddsmill.ingest(records, prepare=spec, derive={"age": "at_entry"})
    assert samples.risks(ingested["records"]) == expected(PASSING)
    assert ingested.summary["filtered"] == ROWS - len(PASSING)
    steps = ["--prepare", spec, "--derive", "age=at_entry", "--filter", "id >= 0 -- all"]
    done = samples.command("score", records, "--model", model_file, *steps, "--out", tmp_path / "o")
    assert f"Filtered out        {ROWS - len(PASSING):,}" in done.stdout
    assert oddsmill.read(tmp_path / "o")["risk"].to_pylist() == expected(PASSING)
