from pathlib import Path

import pytest

import oddsmill
from tests import samples
from tests.evaluation.studies import labelled


def evaluate(out, seed, **options):
    records = labelled(200, seed)
    return oddsmill.evaluate(records, outcome="y", scores="a", bootstrap=0, out=out, **options)


@pytest.mark.parametrize("shares_folder", [False, True])
def test_a_new_result_leaves_no_table_of_the_old(tmp_path, shares_folder):
    evaluate(tmp_path, 0, binormal=True)
    if shares_folder:
        (tmp_path / "notes.txt").write_text("mine")
    result = evaluate(tmp_path, 1, format="parquet")
    assert {path.stem for path in tmp_path.glob("*.parquet")} == set(result) - {"rejected"}
    assert not [*tmp_path.glob("*.arrow"), *tmp_path.glob("_tables/*.arrow")]
    assert dict(oddsmill.read(tmp_path)) == dict(evaluate(None, 1))


def test_a_failure_while_tables_are_moved_in_leaves_the_earlier_result_whole(tmp_path, monkeypatch):
    earlier, rename = dict(evaluate(tmp_path, 0)), Path.rename
    (tmp_path / "notes.txt").write_text("mine")
    named = {path: path.read_bytes() for path in tmp_path.glob("*.arrow")}

    def fail_at_the_curve(path, target):
        if target == tmp_path / "roc.arrow" and path.parent.name == "new":
            raise OSError(5, "")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", fail_at_the_curve)
    with pytest.raises(oddsmill.OutputError):
        evaluate(tmp_path, 1)
    assert dict(oddsmill.read(tmp_path)) == earlier
    assert {path: path.read_bytes() for path in tmp_path.glob("*.arrow")} == named


def test_one_verb_never_replaces_anothers_result(tmp_path):
    scores = oddsmill.score(samples.records(10), model=samples.model(), out=tmp_path).table
    with pytest.raises(oddsmill.OutputError, match="holds a result of 'score'"):
        evaluate(tmp_path, 0)
    assert oddsmill.read(tmp_path).equals(scores)
