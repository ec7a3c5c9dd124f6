import concurrent.futures
import contextlib
import multiprocessing
import os
import signal
import socket

import distributed
import polars as pl
import pyarrow as pa
import pytest

import oddsmill
from oddsmill import ClusterError, InputError, UsageError
from oddsmill.engine import cluster
from oddsmill.scoring import ledger
from tests import samples
from tests.registry.samples import THROUGH, crowded

pytestmark = pytest.mark.xdist_group("cluster")


def local_cluster(workers):
    # Even with no dashboard, the scheduler serves a few pages on this address.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=quiet,
    )


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as local, distributed.Client(local, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    for number in range(12):
        frame = samples.records(30_000, number).with_columns(
            pl.when(pl.col("id") > 0).then(pl.col("age")),
            cancer=(pl.col("id") % 50 == 0) | (pl.col("size") > 39.7),
            patient=pl.col("id") // 2 + 10**6 * number,
        )
        write = {0: frame.write_csv, 1: frame.write_ipc}.get(number, frame.write_parquet)
        write(folder / f"{number}.{['csv', 'arrow', 'parquet'][min(number, 2)]}")
    return folder


def test_keys_and_a_challenger_give_what_they_do_locally(client, tmp_path):
    model = oddsmill.Model(intercept=-5, terms=[{"column": "age", "slope": 0.1}])
    other = oddsmill.Model(intercept=-1, terms=[{"column": "size", "slope": 0.1}])
    options = {"model": model, "challenger": other, "key": "id", "latest_wins": True}
    (folder := tmp_path / "in").mkdir()
    for night, write in enumerate([pl.DataFrame.write_parquet, pl.DataFrame.write_csv]):
        frame = pl.DataFrame({"id": [1, 2 + night, 1], "age": [40, 50, 60], "size": 10})
        write(frame, folder / f"{night}.{write.__name__[6:]}")
        remote = oddsmill.score(folder, out=tmp_path / "out", executor=client, **options)
    assert remote.table == oddsmill.score(folder, details=True, **options).table
    assert remote.table["risk_challenger"].to_pylist() == [None, 0.5, None, None, 0.5, 0.5]


@pytest.mark.parametrize("scaling", ["formula", "mean"])
def test_scores_equal_the_local_ones(client, store, tmp_path, scaling):
    options = {"prevalence": 0.01, "scaling": scaling, "threshold": 0.02, "keep": "id"}
    local = samples.run(store, out=tmp_path / "local", **options)
    remote = samples.run(
        store, out=tmp_path / "dask", scheduler=client.scheduler.address, **options
    )
    assert remote.summary.scores == local.summary.scores
    for table in ("table", "rejected", "levels"):
        assert getattr(remote, table).equals(getattr(local, table))
    assert samples.run(store, executor=client.get_executor(), **options).table.equals(local.table)


@pytest.mark.filterwarnings("ignore::oddsmill.SetAsideWarning", "ignore::oddsmill.ResultWarning")
@pytest.mark.parametrize(
    ("verb", "options"),
    [
        ("evaluate", {"scores": "size", "patient": "patient", "by": "site", "bootstrap": 0}),
        ("evaluate", {"bootstrap": 100}),
        (
            "sweep",
            {
                "thresholds": "0:0.2:9",
                "prevalences": [0.01, 0.05],
                "scaling": "mean",
                "by": "site",
                "rud": 0.1,
            },
        ),
    ],
)
def test_analyses_equal_the_local_ones(client, store, tmp_path, verb, options):
    options = {"outcome": "cancer", "model": samples.model(), **options}
    local = getattr(oddsmill, verb)(store, **options)
    remote = getattr(oddsmill, verb)(store, executor=client, out=tmp_path, **options)
    assert [name for name in local if not remote[name].equals(local[name])] == []


def differing(found, expected):
    """Name the tables that differ, whatever their parts."""
    return [n for n in expected if not pl.DataFrame(found[n]).equals(pl.DataFrame(expected[n]))]


@pytest.mark.filterwarnings("ignore::oddsmill.SetAsideWarning", "ignore::oddsmill.ResultWarning")
def test_a_fit_with_folds_and_patients_equals_the_local_one(client, store):
    options = {"outcome": "cancer", "predictors": ["age", "size"], "patient": "patient"}
    local = oddsmill.fit(store, folds=3, **options)
    remote = oddsmill.fit(store, folds=3, executor=client, **options)
    assert differing(remote, local) == []


@pytest.mark.filterwarnings("ignore::oddsmill.SetAsideWarning")
def test_an_update_that_finds_its_patients_equals_the_local_one(client, tmp_path):
    for number in range(3):
        records = samples.records(2000, number).with_columns(
            cancer=pl.col("size") > 30 - pl.col("id") % 30
        )
        records.with_columns(patient_id=pl.int_range(2000)).write_parquet(
            tmp_path / f"{number}.parquet"
        )
    model = oddsmill.Model(intercept=-3, terms=[{"column": "size", "slope": 0.1}])
    options = {"outcome": "cancer", "update": model, "update_slope": True}
    remote = oddsmill.fit(tmp_path, executor=client, **options)
    assert remote.model.provenance["patients"] == 2000
    assert differing(remote, oddsmill.fit(tmp_path, **options)) == []


@pytest.fixture(scope="module")
def processes():
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.filterwarnings("ignore::oddsmill.SetAsideWarning", "ignore::oddsmill.ResultWarning")
@pytest.mark.parametrize(
    ("way", "suffix", "has_folder"),
    [("client", "parquet", True), ("client", "csv", False), ("processes", "csv", True)],
)
def test_match_and_audit_equal_the_local_ones(
    request, monkeypatch, tmp_path, way, suffix, has_folder
):
    findings, registry = crowded(3, patients=60)
    for frame, name in ((findings, "findings"), (registry, "registry")):
        (tmp_path / name).mkdir()
        for number, part in enumerate(frame.iter_slices(200)):
            getattr(part, f"write_{suffix}")(tmp_path / name / f"{number}.{suffix}")
    # Repeats, and a patient's exams, must be found across workers.
    monkeypatch.setattr("oddsmill.sources.partitions.FEWEST_ROWS", 16)
    monkeypatch.setattr("oddsmill.registry.exams.FINDINGS_PER_SHARE", 200)
    executor = request.getfixturevalue(way)

    def match(**options):
        options |= {"registry": tmp_path / "registry", "complete_through": THROUGH}
        return oddsmill.match(tmp_path / "findings", descriptors="shape", **options)

    reviewed = pl.DataFrame(match()["review"]).head(5).with_columns(decision=pl.lit("cancer"))
    local = match(reviewed=reviewed, out=tmp_path / "local")
    remote = match(
        reviewed=reviewed, executor=executor, out=tmp_path / "out" if has_folder else None
    )
    assert differing(remote, local) == []
    assert remote.summary["statuses"]["duplicate"] > 0 < remote.summary["reviewed"]
    options = {"by": ["margins", "year"], "unknown_type": "screening", "max_rejected": 1}
    audited = oddsmill.audit(tmp_path / "local", executor=executor, **options)
    assert differing(audited, oddsmill.audit(tmp_path / "local", **options)) == []


def test_relative_paths_work_from_the_command_line(client, store, tmp_path, model_file):
    (tmp_path / "records").symlink_to(store)
    words = ["score", "records", "--model", model_file, "--out", "out", "--keep", "id"]
    done = samples.command(*words, "--scheduler", client.scheduler.address, cwd=tmp_path)
    assert done.returncode == 3
    assert oddsmill.read(tmp_path / "out").equals(samples.run(store, keep="id").table)


def test_a_worker_that_is_killed_midway_changes_nothing(client, store, tmp_path, monkeypatch):
    workers, record = list(client.run(os.getpid).values()), ledger.Ledger.record

    def kill_once(self, entry):
        record(self, entry)
        if len(workers) == 2:
            os.kill(workers.pop(), signal.SIGKILL)

    monkeypatch.setattr(ledger.Ledger, "record", kill_once)
    monkeypatch.setattr(ledger, "SHARED_ROWS", 1000)  # so that tasks are left at the kill
    remote = samples.run(store, out=tmp_path, keep="id", executor=client)
    assert len(workers) == 1
    assert remote.table.equals(samples.run(store, keep="id").table)
    assert oddsmill.verify(tmp_path)
    assert len(list(tmp_path.glob("*.arrow"))) == 12


def test_a_fault_in_the_records_comes_back_as_itself(client, tmp_path):
    samples.records(9).with_columns(margins=b"\xff").write_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="not UTF-8"):
        samples.run(tmp_path, executor=client)


def test_another_version_on_the_workers_is_refused(client, store, monkeypatch):
    monkeypatch.setattr(cluster, "code_version", lambda: "0.0.1+other")
    with pytest.raises(ClusterError, match=r"runs oddsmill 0\.1.*this is oddsmill 0\.0\.1"):
        samples.run(store, executor=client)


@pytest.mark.parametrize(("library", "name"), [(pl, "Polars"), (pa, "pyarrow")])
def test_another_library_on_the_workers_is_refused(client, store, monkeypatch, library, name):
    installed = library.__version__
    monkeypatch.setattr(library, "__version__", "99.0.0")
    with pytest.raises(ClusterError, match=f"runs .*{name} {installed}.*this is .*{name} 99"):
        samples.run(store, executor=client)


@pytest.mark.parametrize("way", ["executor", "scheduler"])
def test_an_adaptive_cluster_starts_its_first_worker_for_the_run(store, monkeypatch, way):
    # Shorter than the start of a worker, as the real wait is on a queue.
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with local_cluster(0) as local, distributed.Client(local, set_as_default=False) as client:
        local.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1000)
        given = {"executor": client, "scheduler": local.scheduler_address}[way]
        assert samples.risks(store / "2.parquet", **{way: given}) == samples.risks(
            store / "2.parquet"
        )


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="needs /proc")  # noqa: PTH110
def test_a_path_that_workers_cannot_see_is_named(client, store):
    with (store / "2.parquet").open("rb") as file:
        os.dup2(file.fileno(), 900)
    with contextlib.closing(os.fdopen(900)), pytest.raises(ClusterError, match="cannot see /proc"):
        samples.run("/proc/self/fd/900", executor=client)


def test_records_are_never_sent_to_workers(client):
    with pytest.raises(UsageError, match="A cluster reads files"):
        samples.run(samples.records(5), executor=client)


def test_an_unreachable_or_empty_scheduler_is_refused(store, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ClusterError, match="Cannot reach a Dask scheduler"):
            samples.run(store, scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
    with local_cluster(0) as empty, pytest.raises(ClusterError, match="has no workers"):
        samples.run(store, scheduler=empty.scheduler_address)


def test_a_server_that_never_answers_is_refused(store, model_file, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        words = ["score", store, "--model", model_file, "--out", tmp_path / "out"]
        done = samples.command(*words, "--scheduler", address, timeout=120)
    assert (done.returncode, done.stderr[:37]) == (1, "Error: Cannot reach a Dask scheduler ")


def test_any_executor_will_do(store):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert samples.run(store, executor=pool).table.equals(samples.run(store).table)


def test_simulations_equal_the_local_ones(client, tmp_path):
    grid = {"classifiers": {"x": {"a": [1, 2]}}, "true_prevalences": 0.1, "records": 20_000}
    samples.records(500).write_parquet(tmp_path / "records.parquet")
    model = {"model": samples.model(), "records": tmp_path / "records.parquet"}
    grid["classifiers"] |= {"m": model, "p": model | {"patient": "age", "most_records": 300}}
    refit = {"records": model["records"], "truth": model["model"], "predictors": ["age", "size"]}
    grid |= {"replicates": 50, "refits": {"r": refit | {"ridge": [0, 0.01]}}}
    local = oddsmill.simulate_sweep(grid, per_replicate=True)
    remote = oddsmill.simulate_sweep(grid, per_replicate=True, executor=client, out=tmp_path / "a")
    assert (remote.scenarios, remote.replicates) == (local.scenarios, local.replicates)
    assert remote["refit_replicates"] == local["refit_replicates"]
    drawn = oddsmill.simulate_registry(999, executor=client, out=tmp_path / "b").records
    assert pl.DataFrame(drawn).equals(pl.DataFrame(oddsmill.simulate_registry(999).records))


def test_prepared_records_give_the_same_on_a_cluster(client, store, tmp_path):
    ages = pl.DataFrame({"density": [1, 2, 3, 4], "older": [0, 1, 2, 3]})
    prepare = {
        "join": [{"records": ages, "on": "density"}],
        "derive": {"age": "age + older"},
        "filter": "size > 20",
    }
    here, there = (
        samples.run(store, prepare=prepare, out=tmp_path / name, **where)
        for name, where in (("here", {}), ("there", {"executor": client}))
    )
    assert there.table.to_pydict() == here.table.to_pydict()
    assert there.summary.filtered == here.summary.filtered > 0
