"""Real faults, each in a forked child so that its limits and signals leave this process alone."""

import json
import multiprocessing
import os
import signal
import sys
import time
import warnings
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import planned, rewrite

import dubito
from dubito import Classifier, DubitoError, cli
from dubito.engine.loop import train
from dubito.evaluation.study.folder import locked
from dubito.evaluation.study.grid import run_study
from dubito.evaluation.study.spec import parse_study
from dubito.model.prepared import PreparedFit

resource = pytest.importorskip("resource")
STUDY = {"data": "digits", "rows": 60, "test_rows": 20, "train": {"epochs": 2}}
FIT = "fit t.csv --target y -o m --method single --epochs 3"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch, blobs):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "dubito.evaluation.comparison.page.render", lambda cells, setting: str(setting.notes)
    )
    pd.DataFrame(blobs[0], columns=[*"abcd"]).assign(y=blobs[1]).to_csv("t.csv", index=False)


@pytest.fixture(scope="module")
def model(blobs):
    return Classifier("mlp(hidden=[3])", "single", epochs=1, device="cpu").fit(*blobs)


@contextmanager
def child(work):
    def run():
        torch.set_num_threads(1)  # A pool of threads does not survive a fork.
        work()

    process = multiprocessing.get_context("fork").Process(target=run)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def command(line, fault=lambda: None):
    """Run a command after `fault` has struck, and give its status and notes."""
    reader, writer = os.pipe()

    def work():
        torch.cuda.is_available = torch.backends.mps.is_available = lambda: False
        sys.argv = ["dubito", *line.split()]
        sys.stdout, sys.stderr = Path("out").open("w"), os.fdopen(writer, "w")  # noqa: SIM115
        fault()
        cli.main()

    with child(work) as process, os.fdopen(reader) as notes:
        os.close(writer)
        process.join(60)
        assert process.exitcode is not None
        return process.exitcode, notes.read()


def room_for(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def closing(name):
    def fault():
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, getattr(sys, name).fileno())

    return fault


def test_a_disk_that_fills_during_a_fit_leaves_the_earlier_model_and_a_way_on(model):
    model.save("m")
    earlier = Path("m").read_bytes()
    status, notes = command(FIT, room_for(20_000))
    assert (status, Path("m").read_bytes(), [*Path().rglob("*.part")]) == (2, earlier, [])
    assert "File too large" in notes
    assert "With --resume" in notes
    assert command(f"{FIT} --resume")[0] == 0
    assert dubito.load("m").method_ == "single"


def test_a_disk_that_fills_under_standard_output(model):
    model.save("m")
    pd.read_csv("t.csv").iloc[:, :4].to_csv("t.csv", index=False, header=False)
    status, notes = command("predict m t.csv", room_for(500))
    assert status == 2
    assert "the output is incomplete" in notes


@pytest.mark.parametrize(
    "line", ["predict m t.gz -o p", "evaluate m t.gz", "fit t.gz --target y -o new"]
)
def test_a_full_temporary_folder_is_named(line):
    table = pd.read_csv("t.csv")
    table.to_csv("t.gz", index=False)
    Classifier("mlp(hidden=[3])", "single", epochs=1).fit(table[[*"abcd"]], table.y).save("m")
    status, notes = command(line, room_for(500))
    assert (status, "temporary folder" in notes, "TMPDIR" in notes) == (2, True, True)


def test_a_full_temporary_folder_under_several_processes(blobs):
    def work():
        room_for(500)()
        with pytest.raises(DubitoError, match="TMPDIR"):
            train(*planned(*blobs, n_jobs=2))

    with child(work) as process:
        process.join(60)
    assert process.exitcode == 0


def test_a_kill_during_a_save(model):
    def work():
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
        model.save("m")

    model.save("m")
    earlier = Path("m").stat().st_ino, Path("m").read_bytes()
    with child(work) as process:
        process.join(60)
    assert process.exitcode == -signal.SIGKILL
    assert (Path("m").stat().st_ino, Path("m").read_bytes()) == earlier
    (draft,) = Path().glob(".m.*.part")
    model.save("m")
    assert draft.exists()
    os.utime(draft, (0, time.time() - 4000))
    model.save("m")
    assert not draft.exists()


@pytest.mark.parametrize("line", [FIT.replace("-o m", "-o shut/m"), "demo --out shut"])
def test_an_unwritable_folder_is_met_before_training(line):
    def fault():
        PreparedFit.run = None
        if os.geteuid() == 0:  # Root may write anywhere.
            writable = dubito.storage.files._target
            dubito.storage.files._target = lambda path: (writable(path), os.seteuid(65534))[0]

    Path("shut").mkdir(0o555)
    status, notes = command(line, fault)
    assert (status, notes.count("\n")) == (2, 1)
    assert "Permission denied" in notes


def test_a_pipe_is_neither_replaced_nor_waited_on(model):
    os.mkfifo("m")
    for use in (model.save, dubito.load):
        with pytest.raises(DubitoError, match="not an ordinary file"):
            use("m")


def test_closed_pipes():
    assert command("methods", closing("stdout")) == (1, "")
    assert command(FIT, closing("stderr"))[0] == 0
    assert dubito.load("m").method_ == "single"


def test_files_larger_than_memory(model, monkeypatch):
    monkeypatch.setattr("dubito.storage.memory.total_memory", lambda: 2**30)
    size = 2**31  # The files are sparse.
    model.save("m")
    os.truncate("m", size)
    with pytest.raises(DubitoError, match="2,147,483,648 bytes, where its header says"):
        dubito.load("m")
    tensor = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    header = json.dumps({"__metadata__": {"format": "dubito-model", "version": "1"}, "0": tensor})
    Path("m").write_bytes(len(header).to_bytes(8, "little") + header.encode())
    os.truncate("m", 8 + len(header) + size)
    with pytest.raises(DubitoError, match=r"needs 4\.3 GB of memory"):
        dubito.load("m")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("hidden=[3]", "hidden=[40000, 40000]", "far larger than its weights"),
        ('"draws": 30', '"draws": 1000000000000', "claims 1,000,000,000,000 members"),
        ('"dtype": "<i8"', '"dtype": "<U400000000"', "labels are too large"),
        ('"counts": [', '"counts": [1000000000000, ', "counts make no sense"),
        ('"layer": "2"', '"layer": "9"', "damaged"),
        ('"kind": "laplace"', '"kind": "future"', "Upgrade dubito"),
    ],
)
def test_absurd_contents_under_a_true_checksum(blobs, old, new, message):
    Classifier("mlp(hidden=[3])", "laplace", epochs=1).fit(*blobs).save("m")
    rewrite("m", lambda content: content.replace(old, new))
    with pytest.raises(DubitoError, match=message):
        dubito.load("m")


def test_a_study_keeps_others_out_until_it_is_killed():
    study, holding = parse_study(STUDY | {"methods": ["single"]}, ""), multiprocessing.Event()

    def work():
        run_study(study, "study", say=lambda note: (holding.set(), time.sleep(60)))

    with child(work):
        assert holding.wait(60)
        with pytest.raises(DubitoError, match="Another study is writing"):
            run_study(study, "study")
    assert len(run_study(study, "study").to_frame()) == 1
    with locked("study"):
        assert Path("study/results.csv").exists()


def test_a_study_goes_on_without_a_method_that_diverges():
    wild = {"wild": {"method": "single", "lr": 1e9}}
    results = run_study(parse_study(STUDY | {"methods": wild | {"tame": "single"}}, ""), "study")
    assert results.to_frame().method.tolist() == ["tame"]
    assert "wild is left out" in Path("study/report.html").read_text()
    with pytest.raises(DubitoError, match="diverged"):
        run_study(parse_study(STUDY | {"methods": wild}, ""), "study")


def test_a_member_that_diverges_late_keeps_its_best_weights(blobs):
    def loss(step):
        losses = step.likelihood.nll(step.outputs, step.y)
        spoilt = step.clock.epoch == 2 and len(losses) == 3
        return losses * torch.tensor([[1], [torch.nan], [1]]) if spoilt else losses

    plan, data = planned(*blobs, net="mlp", validation=0.2, epochs=4, execution="stacked")
    with pytest.warns(UserWarning, match="Member 1 diverged in epoch 3"):
        found = train(replace(plan, loss=loss), data)
    whole, short = train(plan, data), train(replace(plan, epochs=2), data)
    expected = [whole.weights[0], short.weights[1], whole.weights[2]]
    torch.testing.assert_close(list(found.weights), expected, atol=1e-4, rtol=0)
