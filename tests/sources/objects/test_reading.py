"""Objects give what the same files give on a disk, which the other tests check."""

import concurrent.futures
import gzip
import io
import json
import multiprocessing
import threading
import traceback
from urllib.parse import quote

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import oddsmill
from oddsmill.errors import InputError, UsageError
from oddsmill.sources import ahead
from oddsmill.sources.objects import reading
from tests.object_store import BUCKET, HOST, KEY, SECRET
from tests.samples import command, model, records, risks, run

pytestmark = pytest.mark.xdist_group("objects")
FRAME = records(3000)


def written(write, **options):
    write(content := io.BytesIO(), **options)
    return content.getvalue()


def by_pyarrow(frame, **options):
    return written(lambda file: pq.write_table(frame.to_arrow(), file, **options))


def ranges(bucket):
    return [seen for seen in bucket.proxy.seen if seen.range]


def night(place, out, **options):
    return oddsmill.score(place, model=model(), scaling="formula", out=out, quiet=True, **options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.parquet", lambda: written(FRAME.write_parquet, row_group_size=70)),
        ("a.parquet", lambda: by_pyarrow(FRAME, compression="brotli")),
        ("000000_0", lambda: written(FRAME.write_parquet)),
        ("a b+%41é.arrow", lambda: written(FRAME.write_ipc)),
        ("a.arrows", lambda: written(FRAME.write_ipc_stream, compression="zstd")),
        ("a.csv", lambda: written(FRAME.write_csv)),
        ("a.csv.gz", lambda: gzip.compress(written(FRAME.write_csv))),
        ("a.xlsx", lambda: written(FRAME.write_excel)),
    ],
)
def test_every_format_is_read(bucket, name, content):
    address = bucket.put(f"store/{name}", content())
    for place in (address, bucket / "store"):
        table = run(place).table
        assert table["risk"].to_pylist() == risks(FRAME)
        assert set(table["file"].to_pylist()) == {address}


@pytest.mark.parametrize("decoder", ["pages", "polars"])
@pytest.mark.parametrize("group", [400_000, 50_000])
def test_only_the_needed_columns_are_fetched_and_each_once(bucket, decoder, group):
    frame, noise = records(400_000), np.random.default_rng(0).random((2, 400_000))
    frame = frame.with_columns(size=noise[0] * 40, other=noise[1], more=noise[1] * 3)
    content = by_pyarrow(frame, row_group_size=group, data_page_size=1 << 14)
    footer = pq.read_metadata(io.BytesIO(content))
    chunks = [footer.row_group(g).column(c) for g in range(footer.num_row_groups) for c in range(8)]
    used = ("margins", "size", "density", "age")
    needed = sum(chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema in used)
    address = bucket.put("a.parquet", content)
    assert risks(address, decoder=decoder, workers=4, scaling="mean", prevalence=0.02) == risks(
        frame
    )
    assert needed <= sum(seen.size for seen in ranges(bucket)) < 1.2 * needed < len(content) / 2


def test_columns_that_only_pyarrow_reads_come_from_every_row_group(bucket):
    frame = records(60_000).with_columns(seen=(pl.col("id") * 10**9).cast(pl.Datetime("us")))
    content = by_pyarrow(
        frame, row_group_size=7000, use_deprecated_int96_timestamps=True, store_schema=False
    )
    kept = run(bucket.put("a.parquet", content), keep="seen").table["seen"]
    assert kept.to_pylist() == frame["seen"].to_list()


def test_prefixes_globs_and_partitions_mean_what_they_do_on_a_disk(bucket, tmp_path):
    names = ["site=a%20b/part-10.parquet", "site=a%20b/part-2.parquet", "site=7/x/part-1.parquet"]
    names += ["site=7/_temporary/p.parquet", "site=7/.p.parquet", "site=7/p.parquet.tmp"]
    names += ["site=__HIVE_DEFAULT_PARTITION__/[p].parquet"]
    for number, name in enumerate(names):
        (path := tmp_path / "store" / name).parent.mkdir(parents=True, exist_ok=True)
        FRAME.slice(number * 5, 5).drop("site").write_parquet(path)
    (tmp_path / "store/_SUCCESS").touch()
    bucket.upload(tmp_path / "store")
    bucket.put_frame("store-old/p.parquet", FRAME)
    for tails in [
        [""],
        ["/"],
        ["/site=7"],
        ["/site=?/"],
        ["/**/part-*.parquet"],
        ["/*/part-[0-9].parquet"],
        [f"/{names[-1]}"],
        [f"/{names[0]}", "", "/site=7"],
    ]:
        there, here = (
            run([f"{root}{tail}" for tail in tails], keep=["id", "site"])
            for root in (bucket / "store", tmp_path / "store")
        )
        assert there.table.equals(here.table), tails
        notes = [note.replace(bucket / "", f"{tmp_path}/") for note in there.summary["notes"]]
        assert notes == here.summary["notes"]


@pytest.mark.parametrize(
    ("others", "place", "words"),
    [
        ({}, "absent", "absent does not exist"),
        ({}, "t/*.csv", "holds no records"),
        ({"t/b.parquet": b""}, "t", r"b.parquet is empty \(zero bytes"),
        ({"t/b.parquet": b"PAR1 and no more"}, "t", "b.parquet has no Parquet footer"),
        ({"t/b.avro": b"Obj\1"}, "t", "b.avro is an Avro file"),
        ({"t/b.parquet.gz": gzip.compress(b"PAR1\0")}, "t", "compressed as a whole"),
        ({"t/x/a.csv": b"a\n1\n"}, "t", "look like the same records"),
        ({"t/_delta_log/0.json": b"{}"}, "t/x", "in the Delta format"),
        ({"t/_delta_log/0.json": b"{}"}, "t/x/a.parquet", "in the Delta format"),
        ({"t/.hoodie/a": b"{}"}, "t", "in the Hudi format"),
        ({"t/metadata/v1.metadata.json": b"{}"}, "*/x", "in the Iceberg format"),
    ],
)
def test_unfit_objects_are_refused(bucket, others, place, words):
    bucket.put_frame("t/x/a.parquet", FRAME)
    for key, content in others.items():
        bucket.put(key, content)
    with pytest.raises(InputError, match=words):
        run(bucket / place)


def test_many_requests_are_in_flight_when_footers_and_columns_are_read(bucket):
    count, noise = 12, np.random.default_rng(0).random(70_000)
    content = written(records(70_000).with_columns(size=noise).write_parquet)
    for number in range(count):
        bucket.put(f"p{number}.parquet", content)
    # No first or second range of an object is answered until that of every object has been asked.
    gates, asked = [threading.Barrier(count, timeout=20) for _ in range(2)], []

    def wait_for_all(method, path):
        if method == "GET" and path.endswith(".parquet"):
            with lock:
                earlier = asked.count(path)
                asked.append(path)
            if earlier < 2:
                gates[earlier].wait()

    lock, bucket.proxy.before = threading.Lock(), wait_for_all
    assert len(risks(bucket / "", workers=1)) == count * 70_000
    assert len(asked) >= 2 * count
    assert not any(gate.broken for gate in gates)


def test_copies_that_were_dropped_are_fetched_again(bucket, monkeypatch):
    monkeypatch.setattr(reading, "MOST_COPIES", 1)
    monkeypatch.setattr(ahead, "AHEAD_BYTES", 1)
    for number, part in enumerate(FRAME.iter_slices(500)):
        bucket.put_frame(f"p{number}.parquet", part)
    assert risks(bucket / "", decoder="polars") == risks(FRAME)
    assert len(ranges(bucket)) > 6


@pytest.mark.parametrize("change", ["same size", "shorter", "deleted"])
def test_an_object_that_changes_between_two_reads_stops_the_run(bucket, tmp_path, change):
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    old = records(40_000)
    new = old.with_columns(pl.col("size").reverse()) if change == "same size" else old.head(9)
    address, gets = bucket.put("a.parquet", by_pyarrow(old, **options)), []

    def replace_after_the_footer(method, path):
        gets.extend([path] * (method == "GET" and path.endswith(".parquet")))
        if len(gets) == 2 and method == "GET":
            if change == "deleted":
                bucket.files.delete_file(f"{bucket.prefix}/a.parquet")
            else:
                bucket.put("a.parquet", by_pyarrow(new, **options))

    bucket.proxy.before = replace_after_the_footer
    how = "deleted" if change == "deleted" else "replaced"
    with pytest.raises(InputError, match=f"a.parquet was {how} while it was read"):
        night(address, tmp_path / "out")
    assert not (tmp_path / "out/_run.json").exists()
    if change != "deleted":
        assert night(address, tmp_path / "out").table["risk"].to_pylist() == risks(new)


def test_a_night_fetches_the_columns_of_new_and_replaced_objects_alone(bucket, tmp_path):
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    frames = [records(70_000, seed) for seed in range(3)]
    for number, frame in enumerate(frames[:2]):
        bucket.put(f"p{number}.parquet", by_pyarrow(frame, **options))
    night(bucket / "", tmp_path / "out")
    bucket.proxy.seen.clear()
    assert night(bucket / "", tmp_path / "out").summary["work"]["scored_rows"] == 0
    assert max(seen.size for seen in ranges(bucket)) < 100_000
    # The size and the footer stay the same, so only the version tells.
    frames[1] = frames[1].with_columns(pl.col("size").reverse())
    for number in (1, 2):
        bucket.put(f"p{number}.parquet", by_pyarrow(frames[number], **options))
    result = night(bucket / "", tmp_path / "out")
    work = result.summary["work"]
    assert (work["new_files"], work["changed_files"], work["reused_rows"]) == (1, 1, 70_000)
    assert result.table["risk"].to_pylist() == risks(pl.concat(frames))


def test_passing_faults_are_retried(bucket):
    faults = {f"{fault}.parquet": fault for fault in (429, 500, 502, 503, 504, "cut")}
    for name in faults:
        bucket.put_frame(name, FRAME)
    bucket.proxy.before = lambda verb, path: (
        (verb == "GET" and faults.pop(path.split("/")[-1], 0)) or None
    )
    assert risks(bucket / "") == risks(FRAME) * 6
    assert faults == {}


@pytest.mark.parametrize(("status", "attempts"), [(403, 1), (503, 2)])
def test_a_lasting_fault_is_named(bucket, monkeypatch, status, attempts):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    address = bucket.put_frame("a.parquet", FRAME)
    bucket.proxy.before = lambda verb, path: status if verb == "GET" and "?" not in path else None
    with pytest.raises(InputError, match=f"Cannot read {address}: .*(credentials|try later)"):
        run(address)
    assert len(ranges(bucket)) == attempts


def with_keys(bucket, key, secret=SECRET):
    options = f"endpoint_override={HOST}:{bucket.proxy.port}&scheme=http&region=us-east-1"
    return f"s3://{KEY}:{secret}@{bucket.prefix}/{key}?{options}"


@pytest.mark.parametrize("secret", [SECRET, quote(SECRET, safe="")])
def test_keys_in_an_address_are_used_and_not_kept(
    bucket, tmp_path, monkeypatch, model_file, secret
):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    address, out = bucket.put_frame("a.parquet", FRAME), tmp_path / "out"
    words = ("--model", model_file, "--scaling", "formula", "--out", out)
    done = command("score", with_keys(bucket, "a.parquet", secret), *words)
    assert done.returncode == 0, done.stderr
    [read] = json.loads((out / "_run.json").read_text())["inputs"]
    assert (read["file"], read["rows"]) == (address, 3000)
    kept = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert b"dummy" not in kept + (done.stdout + done.stderr).encode()
    # Who may read the objects is not known, so the result is its owner's alone.
    assert (out / "_run.json").stat().st_mode & 0o77 == 0


def test_keys_are_found_in_a_profile(bucket, tmp_path, monkeypatch, model_file):
    (keys := tmp_path / "keys").write_text(
        f"[night]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    )
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(keys))
    monkeypatch.setenv("AWS_PROFILE", "night")
    words = ("--model", model_file, "--scaling", "formula", "--out", tmp_path / "out")
    done = command("score", bucket.put_frame("a.parquet", FRAME), *words)
    assert done.returncode == 0, done.stderr


def test_no_error_quotes_a_key(bucket):
    bucket.put_frame("a.parquet", FRAME)
    bucket.put_frame("none/a.parquet", FRAME.clear())
    right = with_keys(bucket, "a.parquet")
    for place, options, words in [
        (with_keys(bucket, "a.parquet", "dummy-wrong"), {}, "Check the credentials"),
        (with_keys(bucket, "absent"), {}, "does not exist"),
        (right.replace(f"@{BUCKET}/", "@absent/"), {}, "does not exist"),
        (with_keys(bucket, "*.csv"), {}, "holds no records"),
        (with_keys(bucket, "none"), {}, "holds no records"),
        (right + "&token=dummy", {}, "and no others"),
        (right, {"keep": "absent"}, "has no column"),
        (right, {"out": right}, "local or mounted disk"),
        (right, {"model": right}, "local or mounted disk"),
    ]:
        with pytest.raises((InputError, UsageError), match=words) as caught:
            run(place, **options)
        assert "dummy" not in "".join(traceback.format_exception(caught.value))


def test_other_processes_read_the_version_that_was_opened(bucket):
    address, context = bucket.put_frame("a.parquet", FRAME), multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        assert risks(address, executor=pool) == risks(FRAME)

        class Late(concurrent.futures.Executor):
            def submit(self, *task):
                bucket.put_frame("a.parquet", FRAME.reverse())
                return pool.submit(*task)

        with pytest.raises(InputError, match="was replaced"):
            risks(address, executor=Late())


@pytest.mark.filterwarnings("ignore::oddsmill.errors.ResultWarning")
def test_every_verb_reads_objects(bucket, tmp_path):
    oddsmill.simulate_registry(3000, prevalence=0.2, out=tmp_path / "known")
    true = oddsmill.Model.load(tmp_path / "known/model.json")
    (tmp_path / "text").mkdir()
    days = {"patient_id": [1, 2], "exam_date": ["2020-01-01"] * 2, "birads": [4, 1]}
    pl.DataFrame(days | {"side": "left", "quadrant": "UOQ"}).write_csv(
        tmp_path / "text/findings.csv"
    )
    (tmp_path / "text/tumours.csv").write_text(
        "patient_id,diagnosis_date,side,quadrant\n1,2020-03-01,left,UOQ\n"
    )
    bucket.upload(tmp_path / "known"), bucket.upload(tmp_path / "text")

    def tables(root, out):
        known, findings = f"{root}known", f"{root}text/findings.csv"
        matching = {"registry": f"{root}text/tumours.csv", "complete_through": "2022-01-01"}
        oddsmill.match(findings, **matching, months=6, out=tmp_path / out)
        bucket.upload(tmp_path / out)
        audited = oddsmill.audit(f"{root}{out}")
        return [
            oddsmill.fit(known, outcome="cancer", predictors=["age"]).model.intercept,
            oddsmill.evaluate(known, outcome="cancer", model=true)["auc"],
            dict(oddsmill.sweep(known, outcome="cancer", model=true, thresholds=[0.1])),
            dict(oddsmill.explain(known, model=true, where={"record_id": 1})),
            oddsmill.ingest(findings)["records"],
            oddsmill.read(tmp_path / out)["cancer"],
            (audited.summary["options"], audited.summary["notes"]),
        ]

    assert tables(bucket / "", "there") == tables(f"{tmp_path}/", "here")
    timed = oddsmill.benchmark(bucket / "known", model=true, workers=1, quiet=True)
    assert "copied to a disk" in " ".join(timed.summary["notes"])


def test_a_filter_fetches_only_the_row_groups_that_it_may_need(bucket):
    frame = records(400_000).with_columns(size=np.random.default_rng(0).random(400_000) * 40)
    content = by_pyarrow(frame, row_group_size=50_000)
    found = risks(bucket.put("a.parquet", content), filter="id >= 360000 AND age > 50")
    assert found == risks(frame.filter(pl.col("id") >= 360_000, pl.col("age") > 50))
    assert sum(seen.size for seen in ranges(bucket)) < len(content) / 5
