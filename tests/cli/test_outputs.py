"""No command loses a file that it was not meant to replace."""

import shutil
import threading

import pytest
from numpy.testing import assert_array_equal

import dubito as library
from dubito.storage import replacing


@pytest.fixture
def folder(home, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(home[0], tmp_path / "copy"))
    return tmp_path / "copy"


COMMANDS = {
    "a model": "calibrate model new.csv -o",
    "predictions": "predict model new.csv -o",
    "an ONNX graph": "export model -o",
    "a report": "evaluate model new.csv --report",
}


@pytest.mark.parametrize("kind", COMMANDS)
def test_an_output_replaces_only_its_own_kind(dubito, folder, kind):
    for _ in range(2):
        assert dubito(*COMMANDS[kind].split(), "out")[0] == 0
    before = (folder / "out").read_bytes()
    for other in COMMANDS.keys() - {kind}:
        status, _, notes = dubito(*COMMANDS[other].split(), "out")
        assert (status, f"out holds {kind}, which would be lost to {other}" in notes) == (2, True)
    assert (folder / "out").read_bytes() == before


def test_a_table_is_never_replaced_by_a_model(fit, folder):
    before = (folder / "new.csv").read_bytes()
    assert fit("train.csv", "new.csv", "--target", "price")[0] == 2
    with pytest.raises(library.DubitoError, match="would be lost"):
        library.load("model").save("new.csv")
    assert (folder / "new.csv").read_bytes() == before


def test_an_update_waits_for_another_and_both_count(dubito, folder, houses, monkeypatch):
    waiting, first, X = threading.Event(), houses(100, 5), houses(3, 6)
    monkeypatch.setattr(replacing, "say", lambda note: waiting.set())
    model = library.load("model").update(first, first["price"] + 30)
    model.save("in turn")
    flags = ["new.csv", "--update", "-o"]
    second = threading.Thread(target=dubito, args=["calibrate", "model", *flags, "model"])
    with replacing.taking_turn_at("model", reading="model"):
        second.start()
        assert waiting.wait(60)
        model.save("model")
    second.join()
    dubito("calibrate", "in turn", *flags, "in turn")
    assert_array_equal(*(library.load(path).predict_interval(X) for path in ("model", "in turn")))
