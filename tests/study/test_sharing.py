"""A study on two ranks. Each is a thread with a folder of its own, as if on another machine."""

import itertools
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from torch import distributed as dist

from dubito import DubitoError
from dubito.engine.distributed.ranks import Ranks
from dubito.evaluation.study.grid import run_study
from dubito.evaluation.study.job import Job
from dubito.evaluation.study.spec import parse_study

STUDY = """
data = "digits"
rows = 100
test_rows = 100
seeds = 2
shifts = ["rotation(levels=[30, 60])"]
methods = ["single", "ensemble(members=2)"]
[train]
net = "mlp(hidden=[8])"
epochs = 1
"""
HERE = threading.local()


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a study for each rank, and gives what each returned or raised, and who trained what."""
    trained, model, meetings = [], Job.model, itertools.count()

    def noting(job, bars):
        if job.needs_training():
            HERE.before_training()
            trained.append((HERE.rank, job.entry.label, job.seed))
        return model(job, bars)

    monkeypatch.setattr("dubito.evaluation.comparison.page.render", lambda *arguments: "")
    monkeypatch.setattr(Job, "warm_up", lambda job, bars: None)
    monkeypatch.setattr(Job, "model", noting)
    monkeypatch.setattr("dubito.evaluation.study.sharing.launched", lambda: HERE.ranks())

    def run(folders, texts=(STUDY, STUDY), before_training=lambda: None):
        store = str(tmp_path / f"store-{next(meetings)}")

        def one(rank):
            HERE.rank, HERE.before_training = rank, before_training
            HERE.ranks = lambda: Ranks(dist.FileStore(store, -1), rank, len(folders), local=True)
            try:
                study = parse_study(tomllib.loads(texts[rank]), "")
                return run_study(study, tmp_path / folders[rank]).to_frame()
            except (DubitoError, ZeroDivisionError) as error:
                return str(error)

        trained.clear()
        with ThreadPoolExecutor(2) as pool:
            return [*pool.map(one, range(len(folders)))], [*trained]

    return run


@pytest.mark.parametrize("folders", ["ab", "aa"])
def test_two_ranks_train_each_model_once_and_leave_whole_folders(run, folders):
    (expected,), _ = run(["alone"])
    met, first = threading.Barrier(2), set()

    def wait_for_the_other():
        if HERE.rank not in first:
            first.add(HERE.rank)
            met.wait(30)

    frames, trained = run(folders, before_training=wait_for_the_other)
    assert len(trained) == len({each[1:] for each in trained}) == 4
    assert {rank for rank, *_ in trained} == {0, 1}
    (again,), trained = run(folders[1:], [STUDY.replace("60]", "60, 90]")])
    assert not trained
    for frame in (*frames, again.query("level < 90").reset_index(drop=True)):
        pd.testing.assert_frame_equal(frame, expected)


def test_a_lost_rank_ends_in_an_error_and_the_study_resumes(run):
    taken = threading.Event()

    def fail_on_the_second():
        if HERE.rank:
            taken.set()
            raise ZeroDivisionError("killed")
        taken.wait(30)

    (error, _), trained = run("ab", before_training=fail_on_the_second)
    assert "the same command resumes the study" in error
    assert len(trained) == 3
    frames, trained = run("ab")
    assert len(trained) == 1
    pd.testing.assert_frame_equal(frames[1], run(["alone"])[0][0])


def test_ranks_with_different_studies_are_refused(run):
    errors, trained = run("ab", [STUDY, STUDY.replace("epochs = 1", "epochs = 2")])
    assert all("different studies or data" in error for error in errors)
    assert not trained
