import re
import tomllib

import numpy as np
import pytest
from support import planned

from dubito import Classifier, DubitoError, methods, metrics
from dubito.engine.group import MemberGroup
from dubito.evaluation.study.fairness import cautions
from dubito.evaluation.study.grid import run_study
from dubito.evaluation.study.shorten import shorten
from dubito.evaluation.study.spec import parse_study, read_study

STUDY = """
data = "digits"
rows = 200
test_rows = 60
shifts = ["translation(levels=[1])"]
train = { net = "mlp(hidden=[16])", epochs = 2, patience = "none" }

[methods.single]
sweep = { lr = [1e-5, 0.03, 1e-4] }
select = "nll"

[methods.gated]
method = "moe(experts=2, gate_method=laplace)"
sweep = { gate_method.prior_variance = [0.1, 10] }
"""


def read(text):
    return parse_study(tomllib.loads(text), "")


def test_a_sweep_selects_on_the_rows_that_the_fit_held_out(tmp_path, digits, monkeypatch):
    epochs, real = [], MemberGroup.train
    monkeypatch.setattr("dubito.evaluation.study.job.Job.warm_up", lambda job, bars: None)
    monkeypatch.setattr(
        MemberGroup, "train", lambda *arguments: epochs.append(1) or real(*arguments)
    )
    frame = run_study(read(STUDY), tmp_path).to_frame()
    assert len(epochs) == 2 * (3 + 1), "the two priors share one training run"
    assert not list(tmp_path.glob("checkpoints/*"))
    model = Classifier("mlp(hidden=[16])", "single", epochs=2, patience=None, lr=0.03)
    curve = model.fit(digits.X_train[:200], digits.y_train[:200]).history_["validation_loss"]
    validation = frame[frame["shift"] == "validation"].set_index("method").nll
    assert validation["single (lr=0.03)"] == pytest.approx(curve[0, -1], abs=1e-5)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "shows single (lr=0.03), which has the best NLL on validation rows" in page
    assert "single (lr=0.0001)" not in page
    assert (
        f">{metrics.mean_rank(frame[~frame.method.str.contains('-05|0001')]).iloc[0]:.2f}<" in page
    )
    wanted = {
        "Sweep of gated",
        "Members, combined and oracle",
        "Training",
        "Experts&#39; load by class",
    }
    assert wanted <= set(re.findall("<h2>(.*)</h2>", page))


def test_every_pair_of_two_sweeps():
    study = read(
        STUDY.replace(
            "gate_method.prior_variance = [0.1, 10]",
            'top_k = ["none", 2], gate = ["mlp", "expert"]',
        )
    )
    assert [entry.settings["method"].split(", gate_method")[0] for entry in study.entries[3:]] == [
        "moe(experts=2, gate=mlp",
        "moe(experts=2, gate=expert",
        "moe(experts=2, gate=mlp, top_k=2",
        "moe(experts=2, gate=expert, top_k=2",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lr = [", "rate = [", "single has no options"),
        ("[0.1, 10]", "[0.1, -1]", "above 0"),
        ("[0.1, 10]", "1", "give a list"),
        ('"nll"', '"auroc"', "score to select by"),
        ("epochs = 2", "validation = 0", "Set validation above 0"),
    ],
)
def test_mistakes(old, new, message):
    with pytest.raises(DubitoError, match=message):
        read(STUDY.replace(old, new))


def test_shortening():
    study = shorten(read_study("mnist-diversity"), epochs=2, seeds=1, rows=500, only=["ncl"])
    assert [(e.label, e.settings["epochs"], e.seeds) for e in study.entries] == [("ncl", 2, (0,))]
    assert (study.rows, len(study.cuts)) == (500, 4)
    assert not shorten(read_study("mnist-diversity"), epochs=40, seeds=3).cuts


def test_a_sweep_selects_on_stand_ins_and_a_seen_shift_is_pointed_out(tmp_path, monkeypatch):
    monkeypatch.setattr("dubito.evaluation.comparison.page.render", lambda *arguments: "")
    sweep = {"method": "single", "sweep": {"lr": [1e-6, 0.03]}}
    table = {
        "data": "digits",
        "shifts": "translation(levels=[2])",
        "train": {"net": "mlp(hidden=[32])", "epochs": 3},
        "methods": {
            "clean": sweep | {"select": "nll"},
            "wary": sweep | {"select_on": "stand-ins"},
            "unfair": "shift-aware(single, train=[patches], calibrate=[])",
        },
    }
    results = run_study(parse_study(table, ""), tmp_path)
    setting, rows = results._setting, results.to_frame().query("shift == 'validation'")
    nll = rows[rows.method.str.startswith("wary")].pivot_table("nll", "method", "level")
    assert nll[1].idxmin() != nll[0].idxmin()
    assert [sweep.chosen for sweep in setting.sweeps] == [
        "clean (lr=0.03)",
        nll.sum(axis=1).idxmin(),
    ]
    assert setting.notes == ("unfair uses patches, so for it translation is no unseen shift.",)


def test_no_method_of_the_unseen_shift_preset_has_practised_on_a_scored_shift():
    plan, data = planned(np.zeros((20, 1, 28, 28)), np.arange(20) % 10)
    for study in read_study("unseen-shift").studies:
        facts = {
            entry.label: [
                str(methods.parse(entry.settings.get("method", "auto")).resolve(plan, data)),
                entry.settings.get("augment"),
            ]
            for entry in study.entries
        }
        assert "scrambles" in facts["shift-aware"][0]
        assert list(cautions(facts, [shift.label for shift in study.shifts])) == []


def test_a_caution_finds_what_is_nested_and_takes_no_option_for_a_stand_in():
    practised = {
        "nested": ['ensemble(augmented(augmentations=[none, "noise(0.2)"]))', "crop"],
        "option": ["mine(noise=3)", None],
    }
    assert list(cautions(practised, ["shot_noise", "translation"])) == [
        "nested uses noise, crop, so for it shot_noise, translation is no unseen shift."
    ]
