"""How each file in `stored/` was made, and what it predicted then.

    python tests/stored_cases.py write FOLDER    # adds the files that are missing
    python tests/stored_cases.py read FOLDER     # prints what the models there predict now

Only public names are used, so that any release can run this.
"""

import json
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from torch import nn

import dubito
from dubito import Classifier, Regressor
from dubito.plugin import Fitted, Method


class Small(nn.Sequential):
    def __init__(self, outputs=3):
        super().__init__(
            nn.Linear(4, 8, bias=False),
            nn.BatchNorm1d(8),
            nn.Tanh(),
            nn.Dropout(0.2),
            nn.Linear(8, outputs),
        )


class Convolved(nn.Sequential):
    def __init__(self):
        convolution = [nn.Conv2d(1, 2, 3, 3), nn.BatchNorm2d(2), nn.Tanh()]
        super().__init__(*convolution, nn.Flatten(), nn.Linear(8, 3))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(11, 2), nn.Linear(2, 3)

    def forward(self, ids, weights):
        return self.head((self.words(ids) * weights[..., None]).sum(1))


def mean_only():
    return nn.Linear(4, 1)


@dataclass(frozen=True, eq=False)
class Sharpened(Fitted, kind="sharpened"):
    """A plug-in's model that has `predict` and no `forward`."""

    base: Fitted
    members = 1

    def predict(self, x):
        p = self.base.predict(x)
        return dubito.Prediction.from_logits(2 * p.member_log_probs, classes=p.classes)


@dataclass(frozen=True)
class Sharp(Method):
    name = "sharp"

    def fit(self, plan, data):
        return Sharpened(dubito.methods.Single().fit(plan, data))


def install_plug_in(folder):
    """Offer `Sharp` as a package would, before dubito first looks for plug-ins."""
    (info := Path(folder) / "dubito_sharp-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: dubito-sharp\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[dubito.methods]\nsharp = stored_cases:Sharp\n")
    sys.path.append(str(folder))


# Quarters add up exactly, so a checkpoint's hash of the data is the same on every machine.
TABLE = np.arange(64 * 4).reshape(64, 4) ** 2 * 7 % 67 % 11 / 4
IMAGES = np.arange(64 * 64).reshape(64, 1, 8, 8) ** 2 % 67 % 5 / 4
DICTIONARY = {"ids": (TABLE * 4).astype(int), "weights": TABLE[:, ::-1].copy()}
FRAME = pd.DataFrame(
    {
        "plain": TABLE[:, 0],
        "skewed": 64 ** TABLE[:, 1],
        "blank": np.where(TABLE[:, 2] > 2, np.nan, TABLE[:, 2]),
        "level": [*"uvwu"] * 16,
        "hour": pd.date_range("2024-01-01", periods=64, freq="174h")[np.arange(64) * 5 % 64],
        "flag": TABLE[:, 3] > 1,
    }
)
NEXT = FRAME.assign(plain=FRAME["plain"] + 0.125)
# The first label to appear is not the first in order, and the numbers are far from 0.
LABELS = np.array(["top", "low", "mid"])[np.digitize(TABLE[:, 0], [0.7, 1.6])]
NUMBERS = 1000 + 8 * TABLE[:, 0] + 16 * (TABLE[:, 1] > 1) + TABLE[:, 3]
MANY = TABLE[:36, 0].argsort(stable=True).argsort() // 4
AMOUNTS = pd.DataFrame({"paid": 3 ** TABLE[:, 0] - 1, "visits": (4 * TABLE[:, 1]).astype(int)})
SHOPS = pd.DataFrame({"shop": [f"s{i % 32}" for i in range(128)], "size": np.tile(TABLE[:, 1], 2)})
DATED = pd.DataFrame({"day": pd.to_datetime(np.arange(128), unit="D"), "size": SHOPS["size"]})
DRIFTS = np.arange(128) ** 2 / 1000 + SHOPS["size"]
TAKINGS = np.arange(128) * 5 % 16 + SHOPS["size"]

_WHO = np.arange(192) % 24
VISITS = pd.DataFrame(
    {
        "patient": _WHO,
        "day": pd.to_datetime(np.arange(192) // 4, unit="D"),
        "dose": np.tile(TABLE[:, 0], 3),
        "ward": [*"uvwuv"] * 38 + [*"uv"],
        "unit": "mg",
    }
)
VISIT_SCORES = 1000 + _WHO * 7 % 5 + VISITS["dose"] + np.arange(192) / 128
# A known row, a new subject, a later day, a blank, a new level, and several blanks.
NEW_VISITS = VISITS[:6].assign(
    patient=[0, 99, 2, 3, 4, 5],
    day=pd.to_datetime([0, 0, 70, 0, 0, None], unit="D"),
    dose=[1, 1, 1, None, 1, None],
    ward=[*"uvwux", None],
)

TEXTS = [
    " ".join(np.array("rain goal soup we saw".split())[(row * 2).astype(int) % 5]) for row in TABLE
]
NOTES = pd.DataFrame({"size": TABLE[:, 1], "note": [f"{t} {i}" for i, t in enumerate(TEXTS)]})

TINY = "mlp(hidden=[3])"
BERT = Path(__file__).parent / "stored" / "tiny-bert"
HEADED_BERT = BERT.with_name("tiny-bert-classifier")
TAGGING_BERT = BERT.with_name("tiny-bert-tagger")
SENTENCES = [text.split() for text in TEXTS]
TAGS = [[{"rain": "top", "goal": "mid"}.get(word, "low") for word in words] for words in SENTENCES]
MASKS = np.digitize(IMAGES[:, 0], [0.3, 0.6])
LOG = pd.DataFrame({"p": TABLE[:, 0] / 3, "size": TABLE[:, 1]})


def case(method, x=TABLE, y=LABELS, net=TINY, **settings):
    """An estimator, with the rows to fit it to."""
    kind = Regressor if y is NUMBERS else Classifier
    usual = {"epochs": 4, "batch_size": 16, "lr": 0.05, "validation": 0.25, "device": "cpu"}
    return kind(net, method, **usual | settings), x, y


def fitted(*arguments, **settings):
    estimator, x, y = case(*arguments, **settings)
    return estimator.fit(x, y)


def regressed(likelihood, method, x, y, **known):
    settings = {"likelihood": likelihood, "epochs": 4, "lr": 0.05, "device": "cpu"}
    return Regressor(TINY, method, **settings).fit(x, y, **known)


def rehearsed(kind, y):
    method = "blend(folds=2, repeats=1, others=[linear])"
    return kind(TINY, method, epochs=4, lr=0.05, device="cpu").fit(VISITS, y)


def in_cells():
    """A Gaussian process as a large table's is kept."""
    with patch.multiple("dubito.methods.blend.gaussian_process", _MOST_EXACT_ROWS=50, _NEAR=40):
        return fitted("blend(folds=2, repeats=1, others=[gaussian-process])", y=NUMBERS)


def on_bert(method, x=TEXTS, y=LABELS, **settings):
    """Fitted as if the backbone came from the Hub, so that the file holds no path."""
    with patch("huggingface_hub.snapshot_download", return_value=BERT):
        return Classifier(method=method, backbone="tiny/bert", **settings).fit(x, y)


def projection():
    module = nn.Linear(4, 3, bias=False)
    module.weight.data = torch.tensor(TABLE[:3] - 1, dtype=torch.float32)
    return module


def wrapped(module, task, x, y, **settings):
    return dubito.wrap(module, task, device="cpu", **settings).calibrate(x, y)


# For each model: how it is made, the rows that it takes, and the code that `load` needs.
def absolute_error(outputs, y):
    return (outputs[:, 0] - y).abs()


def taught(x, y):
    with patch("dubito.methods.blend.teaching._WIDTH", 4):
        return regressed("positive", "blend(folds=2, repeats=1, others=[], student=true)", x, y)


def formula(X):
    return 1000 + 8 * X["plain"].fillna(1)


def odds(X):
    return 1 / (1 + np.exp(1 - np.asarray(X)[:, 0]))


def wrapped_bert():
    with patch("huggingface_hub.snapshot_download", return_value=HEADED_BERT):
        model = dubito.wrap("tiny/bert-classifier")
    return model.calibrate(TEXTS, np.resize(model.classes_, len(TEXTS)))


def wrapped_tagger():
    with patch("huggingface_hub.snapshot_download", return_value=TAGGING_BERT):
        return dubito.wrap("tiny/bert-tagger").calibrate(SENTENCES, TAGS)


MODELS = {
    "blend-classes": (lambda: fitted("blend(folds=2, repeats=1, others=[linear])"), TABLE, None),
    "frame-forest": (
        lambda: fitted("blend(folds=2, repeats=2, others=[forest])", FRAME, NUMBERS),
        FRAME,
        None,
    ),
    "ramps": (
        lambda: fitted("blend(folds=2, repeats=1, others=[])", TABLE, NUMBERS, "auto"),
        TABLE,
        None,
    ),
    "started": (lambda: fitted("single", net=fitted("ensemble(members=2)")), TABLE, None),
    "noisy": (lambda: wrapped(mean_only(), "regression", TABLE, NUMBERS), TABLE, mean_only),
    "dictionary": (
        lambda: fitted("laplace(samples=3)", DICTIONARY, net=Reader),
        DICTIONARY,
        Reader,
    ),
    "dictionary-wrapped": (
        lambda: wrapped(Reader(), "classification", DICTIONARY, LABELS, classes=np.unique(LABELS)),
        DICTIONARY,
        Reader,
    ),
    "plug-in": (lambda: fitted("temperature(sharp)"), TABLE, None),
    "student": (lambda: fitted("distill(ensemble(members=2))"), TABLE, None),
    "student-numbers": (lambda: fitted("distill(ensemble(members=2))", y=NUMBERS), TABLE, None),
    "own-loss": (lambda: fitted("single", y=NUMBERS, loss=absolute_error), TABLE, None),
    "laplace-numbers": (lambda: fitted("temperature(laplace)", y=NUMBERS), TABLE, None),
    "views": (lambda: fitted("test-time-augmentation(views=3)", IMAGES), IMAGES, None),
    "hub-heads": (lambda: on_bert("heads(folds=2)"), TEXTS, None),
    "hub-lora": (lambda: on_bert("lora(members=2)", lr=0.03, validation=0.25), TEXTS, None),
    "hub-table": (
        lambda: on_bert("blend(folds=2, repeats=1, others=[])", NOTES, net=TINY),
        NOTES,
        None,
    ),
    "module-backbone": (lambda: fitted("single", y=NUMBERS, backbone=projection()), TABLE, None),
    "n-grams": (lambda: fitted("single", TEXTS[:12], LABELS[:12], backbone=None), TEXTS, None),
    "amounts": (
        lambda: regressed("positive", "blend(folds=2, repeats=1, others=[linear])", TABLE, AMOUNTS),
        TABLE,
        None,
    ),
    "counts-updated": (
        lambda: regressed("count", "single", TABLE, AMOUNTS["visits"], time=np.arange(64)).update(
            TABLE, AMOUNTS["visits"] + 1
        ),
        TABLE,
        None,
    ),
    "levels": (
        lambda: regressed(
            "bounded(0, 20)",
            "blend(folds=2, repeats=1, others=[])",
            SHOPS,
            TAKINGS,
            groups=np.arange(128) // 2,
            sample_weight=1 + SHOPS["size"],
        ),
        SHOPS.replace("s1", "new"),
        None,
    ),
    "drifting": (
        lambda: regressed(
            "gaussian",
            "blend(folds=2, repeats=1, others=[gaussian-process])",
            DATED[:96],
            DRIFTS[:96],
            time="day",
        ),
        DATED,
        None,
    ),
    "cells": (in_cells, TABLE, None),
    "many-classes": (
        lambda: fitted("blend(folds=2, repeats=1, others=[forest])", TABLE[:36], MANY, epochs=1),
        TABLE,
        None,
    ),
    "adapted": (
        lambda: fitted("ensemble(members=2)", IMAGES, net=Convolved, validation=0.5).adapt(
            IMAGES / 2 + 1
        ),
        IMAGES / 2 + 1,
        Convolved,
    ),
    "specialists": (lambda: fitted("specialists(members=2)", IMAGES), IMAGES / 2 + 1, None),
    "alterations": (lambda: fitted("specialists(members=2)", IMAGES), IMAGES / 2 + 1, None),
    "acting": (lambda: fitted("single", FRAME, validation=0.5).update(NEXT, LABELS), FRAME, None),
    "new-rows": (lambda: rehearsed(Regressor, VISIT_SCORES), NEW_VISITS, None),
    "new-rows-classes": (lambda: rehearsed(Classifier, VISIT_SCORES > 1003), NEW_VISITS, None),
    "taught": (lambda: taught(SHOPS, TAKINGS), SHOPS, None),
    "summaries": (lambda: on_bert("heads(folds=2)"), TEXTS, None),
    "centres": (lambda: fitted("shift-aware(single)", validation=0.5), TABLE, None),
    "wrapped-function": (
        lambda: dubito.wrap(formula, "regression").calibrate(FRAME, NUMBERS),
        FRAME,
        formula,
    ),
    "wrapped-log": (
        lambda: dubito.wrap(columns="p").calibrate(LOG, TABLE[:, 0] + TABLE[:, 1] > 2),
        LOG,
        None,
    ),
    "wrapped-hub": (wrapped_bert, TEXTS, HEADED_BERT),
    "wrapped-bare": (lambda: dubito.wrap(odds, classes=["a", "b"]), TABLE, odds),
    "labels": (lambda: fitted("ensemble(members=2)", y=TABLE[:, :2] > 1), TABLE, None),
    "shared-trunk": (lambda: fitted("shared-trunk(members=2)", net=Small), TABLE, Small),
    "masks": (lambda: fitted("single", IMAGES, MASKS, "unet(width=2, depth=1)"), IMAGES[:1], None),
    "tags": (lambda: on_bert("heads(folds=2)", SENTENCES, TAGS, epochs=2), SENTENCES, None),
    "wrapped-tagger": (wrapped_tagger, SENTENCES, TAGGING_BERT),
}
BACKBONES = dict.fromkeys(["hub-heads", "hub-lora", "hub-table", "summaries", "tags"], BERT)
BACKBONES |= {"module-backbone": projection()}

# The first fixtures of format 1, which were made by hand on rows of their own.
_ROWS = np.arange(96).reshape(24, 4) * 7 % 11 / 4
_FRAME = pd.DataFrame(
    {
        "a": _ROWS[:, 0],
        "b": np.where(np.arange(24) % 3 == 1, np.nan, _ROWS[:, 1]),
        "c": [*"uvwu"] * 6,
        "d": pd.date_range("2024-01-01", periods=24, freq="9D")[::-1],
        "e": _ROWS[:, 2] > 1,
    }
)
MODELS |= dict.fromkeys(
    "all-diagonal classifier diagonal own regressor tempered unlike".split(), (None, _ROWS, Small)
)
MODELS |= dict.fromkeys(["images", "images-cautious"], (None, _ROWS.reshape(24, 1, 2, 2), Small))
MODELS["frame-blend"] = (None, _FRAME, Small)

# Between them, these runs hold every internal name that a checkpoint hashes.
CHECKPOINTS = {
    "shared-trunk": lambda: case("ncl(shared-trunk(rows=0.8), members=2)"),
    "masks": lambda: case("single", IMAGES, MASKS, "unet(width=2, depth=1)", augment="flip"),
    "adp": lambda: case("adp"),
    "adversarial": lambda: case("adversarial(single)"),
    "augmented": lambda: case("augmented(augmentations=[none, noise])"),
    "bagging": lambda: case("bagging(members=2)", y=NUMBERS, schedule="one-cycle"),
    "batch-ensemble": lambda: case("batch-ensemble(members=2)"),
    "blend": lambda: case("blend(folds=2, repeats=1, others=[linear])", FRAME, NUMBERS),
    "blend-ramps": lambda: case(
        "blend(folds=2, repeats=1, others=[])", TABLE[:, :1], NUMBERS, "auto"
    ),
    "copies": lambda: case("single", np.tile(TABLE, (2, 1)), np.tile(LABELS, 2)),
    "dated": lambda: case("blend(folds=2, repeats=1, others=[])", VISITS, VISIT_SCORES > 1003),
    "concrete-dropout": lambda: case("concrete-dropout(passes=2)"),
    "dictionary": lambda: case("swa", DICTIONARY, net=Reader, lr="auto"),
    "distill": lambda: case("distill(ensemble(members=2))"),
    "distill-numbers": lambda: case("distill(single)", y=NUMBERS),
    "own-parts": lambda: case(
        "ensemble(members=2)",
        y=NUMBERS,
        loss=absolute_error,
        optimizer=torch.optim.RMSprop,
        accumulate=2,
    ),
    "dropconnect": lambda: case("dropconnect(passes=2)"),
    "images": lambda: case("shift-aware(single, calibrate=[])", IMAGES, augment="crop-flip"),
    "mc-dropout": lambda: case("mc-dropout(rate=0.1, inputs=true, precision=1)", y=NUMBERS),
    "moe": lambda: case("moe(experts=2, gate=expert, schedule=alternating)", net=Small),
    "multiple-choice": lambda: case("multiple-choice(members=2)"),
    "overall-diversity": lambda: case("overall-diversity(members=2)"),
    "snapshot": lambda: case("snapshot(cycles=2)"),
    "specialists": lambda: case("specialists(members=3)", IMAGES),
    "started": lambda: case("swag(samples=2)", epochs="auto", batch_size=64),
    "variational": lambda: case("variational(samples=2)"),
    "views": lambda: case("test-time-augmentation(views=2, augmentations=[flip])", IMAGES),
}
# Which run of the fit is cut short, where that is not the first.
_CUT_RUN = {"started": 1, "distill": 1, "distill-numbers": 1}


def observe(model, x, acting=False):
    """All that a user can ask of a model, for a few rows."""
    x = {key: value[:6] for key, value in x.items()} if isinstance(x, dict) else x[:6]
    p = model.predict_dist(x)
    seen = {"point": model.predict(x), "aleatoric": p.aleatoric, "epistemic": p.epistemic}
    if isinstance(model, Classifier):
        seen |= {"classes": model.classes_, "probs": model.predict_proba(x)}
        with suppress(dubito.DubitoError):  # Some were saved with no calibration rows.
            seen["sets"] = model.predict_set(x, 0.6)
    else:
        seen["quantile"] = p.quantile(0.2)
        with suppress(dubito.DubitoError):
            seen["interval"] = np.stack(model.predict_interval(x, 0.6))
    with suppress(dubito.DubitoError):  # Wrapped modules have no summary of their training rows.
        seen["unfamiliar"] = model.unfamiliar(x)
    if acting:
        seen["sets by class"] = model.predict_set(x, 0.6, by_class=True)
        seen["explanation"] = model.explain(x[:1])["prediction"].to_numpy()
        seen["estimate"] = model.estimate(x)["estimate"].to_numpy()
    return {"method": model.method_} | {
        name: np.asarray(each).tolist() for name, each in seen.items()
    }


def observe_file(folder, name):
    _, x, net = MODELS[name]
    given = {"backbone": BACKBONES[name]} if name in BACKBONES else {}
    return observe(
        dubito.load(folder / f"{name}.dubito", net, device="cpu", **given), x, name == "acting"
    )


def interrupt(estimator, x, y, folder, run=0):
    """Fit until that run has stored its first epoch, and stop as Ctrl-C would."""
    real, written = Path.replace, []

    def replace(draft, target):
        real(draft, target)
        written.append(target.name)
        if written.count(f"run-{run}.checkpoint") == 2:
            raise KeyboardInterrupt

    with patch.object(Path, "replace", replace), suppress(KeyboardInterrupt):
        estimator.set_params(checkpoint=folder).fit(x, y)
        raise AssertionError("The fit was not interrupted.")


def write(folder):
    record = folder / "observed.json"
    seen = json.loads(record.read_text()) if record.exists() else {}
    for name, (make, _, _) in MODELS.items():
        if not (file := folder / f"{name}.dubito").exists():
            torch.manual_seed(0)
            make().save(file)
        seen.setdefault(name, observe_file(folder, name))
    for name, make in CHECKPOINTS.items():
        if not (place := folder / "checkpoints" / name).exists():
            interrupt(*make(), place, _CUT_RUN.get(name, 0))
            estimator, x, y = make()
            seen[f"checkpoints/{name}"] = observe(estimator.fit(x, y), x)
    lines = (f"{json.dumps(name)}: {json.dumps(values)}" for name, values in seen.items())
    record.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read(folder):
    print(json.dumps({name: observe_file(folder, name) for name in MODELS}))


if __name__ == "__main__":
    import tempfile

    import stored_cases  # Under its own name, which a stored plug-in's kind begins with.

    with tempfile.TemporaryDirectory() as site, warnings.catch_warnings(action="ignore"):
        install_plug_in(site)
        getattr(stored_cases, sys.argv[1])(Path(sys.argv[2]))
