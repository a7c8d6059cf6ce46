import pytest
import torch

from dubito.model.prepared import PreparedFit

STUDY = """
data = "digits"
rows = 60
test_rows = 20
train = { net = "mlp(hidden=[4])", epochs = 1, device = "%s" }
methods = { single = { device = "%s" } }
"""


@pytest.fixture
def commands(home, tmp_path):
    model, rows, out = home[0] / "model", home[0] / "new.csv", tmp_path / "out"
    return {
        "fit": [rows, "-o", out, "--target", "price", "--method", "single", "--epochs", 1],
        "predict": [model, rows],
        "evaluate": [model, rows],
        "calibrate": [model, rows, "-o", out],
        "demo": ["--out", out],
        "benchmark": ["digits", "--out", out],
    }


def test_a_device_that_is_not_there_is_refused_before_any_work(dubito, commands, tmp_path):
    for name, arguments in commands.items():
        status, out, err = dubito(name, *arguments, "--device", "cuda:99")
        assert (status, out, err.count("\n"), "not available" in err) == (2, "", 1, True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["fit", "predict", "evaluate", "calibrate"])
def test_the_device_that_is_named_is_used(dubito, commands, monkeypatch, name):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("dubito.engine.devices.gpu_works", lambda device: pytest.fail("auto"))
    assert dubito(name, *commands[name], "--device", "cpu")[0] == 0


def test_it_overrides_a_study_and_reuses_its_results(dubito, tmp_path, monkeypatch):
    monkeypatch.setattr("dubito.evaluation.comparison.page.render", lambda *arguments: "")
    command = ("benchmark", study := tmp_path / "study.toml", "--out", tmp_path / "out")
    study.write_text(STUDY % ("auto", "auto"))
    first = dubito(*command)
    monkeypatch.setattr(PreparedFit, "run", lambda fit: pytest.fail("trained again"))
    study.write_text(STUDY % ("cuda:98", "cuda:99"))
    assert dubito(*command, "--device", "cpu") == (0, first[1], "1 of 1 runs are already done.\n")
