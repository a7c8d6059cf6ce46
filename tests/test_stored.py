"""Files from each released format must keep opening. Never regenerate them; add new ones.

Run this file to record the kinds and their fields in stored/schema.txt.
"""

import json
import re
import shutil
from dataclasses import dataclass, field, fields, replace
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import numpy as np
import pytest
import stored_cases
import torch
from numpy.testing import assert_allclose
from safetensors import safe_open
from support import Small, python, rewrite

import dubito
from dubito import DubitoError
from dubito.engine.networks import Networks
from dubito.evaluation.study.grid import run_study
from dubito.evaluation.study.spec import read_study
from dubito.storage import archive, kinds, migrations
from dubito.storage.identity import checkpoint_tag, describe
from dubito.storage.records import Record, flatten, stored_as, stored_fields, unflatten, walk
from dubito.uncertainty.calibration.conformal import Conformal

STORED = Path(__file__).parent / "stored" / "format-1"
SCHEMA = STORED.with_name("schema.txt")
EXPECTED = json.loads((STORED / "expected.json").read_text())
OBSERVED = json.loads((STORED / "observed.json").read_text())


def assert_same(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        if np.array(values).dtype.kind == "f":
            # Less the offset of the targets, which would hide a difference.
            offset = np.min(values) if name in ("point", "quantile", "interval") else 0
            pair = np.array([found[name], values]) - offset
            assert_allclose(*pair, rtol=tolerance, atol=tolerance, err_msg=name)
        elif name == "sets":
            # Classes that tie within rounding are now all kept. And one row's score may be the
            # threshold itself, which processors round either way.
            distinct = np.ptp(expected["probs"], axis=-1) > 1e-4
            assert np.not_equal(found[name], values)[distinct].sum() <= 1
        else:
            assert found[name] == values, name


@pytest.fixture(scope="module")
def in_a_new_process():
    done = python(stored_cases.__file__, "read", STORED)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", [file.stem for file in sorted(STORED.glob("*.dubito"))])
def test_a_model_predicts_as_it_did(name, in_a_new_process):
    assert_same(in_a_new_process[name], OBSERVED[name], 1e-4)


@pytest.mark.parametrize("name", stored_cases.CHECKPOINTS)
def test_an_interrupted_run_ends_as_it_would_have(name, tmp_path):
    shutil.copytree(STORED / "checkpoints" / name, tmp_path / "run")
    stored = [archive.read(file, "checkpoint") for file in sorted((tmp_path / "run").iterdir())]
    estimator, x, y = stored_cases.CHECKPOINTS[name]()
    estimator.set_params(checkpoint=tmp_path / "run").fit(x, y)
    assert stored[-1]["epochs"] == 1
    assert stored[-1]["seconds"] in {
        run.earlier_seconds for run in estimator.dubito_model_.fitted.runs()
    }
    if name == "specialists":  # Its gate is made after the run, and has improved since.
        members = next(walk(estimator.dubito_model_, Networks)).outputs(torch.tensor(x[:6]).float())
        assert_allclose(
            members.log_softmax(2), OBSERVED[f"checkpoints/{name}"]["members"], atol=1e-2
        )
        return
    found = stored_cases.observe(estimator, x)
    if name == "dictionary":
        del found["unfamiliar"]  # The release that wrote it had none for dictionaries.
    expected = OBSERVED[f"checkpoints/{name}"]
    if "quantile" in found:
        # Those runs calibrated no quantiles, and gave a normal's two tails one threshold.
        members = replace(estimator.dubito_model_, conformal=Conformal())
        found["quantile"] = members.predict(x[:6]).quantile(0.2).tolist()
        found, expected = (
            {k: v for k, v in d.items() if k != "interval"} for d in (found, expected)
        )
    assert_same(found, expected, 1e-2)


def test_a_checkpoint_keeps_its_curves(tmp_path):
    shutil.copytree(STORED / "checkpoint", tmp_path / "run")
    model = dubito.Classifier(
        Small, "ncl(members=2, weight=1)", epochs=4, checkpoint=tmp_path / "run"
    )
    X, y = np.arange(96).reshape(24, 4) * 7 % 11 / 4, np.arange(24) % 3
    losses = model.fit(X, y).history_["loss"]
    assert losses.shape == (2, 4)
    assert model.dubito_model_.fitted.run.earlier_seconds > 0
    assert_allclose(losses[:, :1], EXPECTED["first_losses"], rtol=1e-6)


def test_a_study_folder_needs_no_work(tmp_path, monkeypatch):
    shutil.copytree(STORED / "study", tmp_path / "study")
    monkeypatch.setattr("dubito.evaluation.study.job.Job.complete", None)
    results = run_study(read_study(str(STORED / "study.toml")), tmp_path / "study")
    assert results.to_frame().nll.tolist() == EXPECTED["study_nll"]


def every_record():
    """dubito's records by kind, found without the table."""
    found = {}
    for module in walk_packages(dubito.__path__, "dubito."):
        values = {} if module.name.endswith("__main__") else vars(import_module(module.name))
        for value in values.values():
            if isinstance(value, type) and issubclass(value, Record) and "kind" in vars(value):
                found[value.kind] = value
    return dict(sorted(found.items()))


def schema():
    """A line for each field. One that ends in "?" has a default, so a file may lack it."""
    for kind, record in every_record().items():
        yield kind
        optional = {
            each.name for each in fields(record) if each.default is not each.default_factory
        }
        for stored, name in stored_fields(record).items():
            yield f"{kind}.{stored}{'?' if name in optional else ''}"


def test_the_schema_is_the_recorded_one():
    assert list(schema()) == SCHEMA.read_text().splitlines()


def test_the_table_says_where_each_kind_is():
    homes = {kind: record.__module__ for kind, record in every_record().items()}
    listed = {
        k: home
        for k, home in homes.items()
        if not home.startswith("dubito.uncertainty.likelihoods.")
    }
    assert listed == kinds.KINDS


def test_every_kind_has_a_fixture():
    stored = set()
    for file in STORED.parent.glob("*/*.dubito"):
        with safe_open(file, "np") as opened:
            stored |= set(re.findall(r'"kind": "([^"]+)"', opened.metadata()["content"]))
    assert every_record().keys() - stored == {"live"}  # It refuses to be stored.


def test_a_kind_cannot_be_taken_twice():
    every_record()
    with pytest.raises(TypeError, match="both have the kind 'pool'"):
        type("Other", (Record,), {"__module__": "dubito.other"}, kind="pool", holds_rows=False)


def test_a_renamed_class_and_field_are_stored_and_hashed_as_before():
    @dataclass(frozen=True)
    class Before(Record, kind="renamed"):
        size: int

    @checkpoint_tag("Before")
    @dataclass(frozen=True)
    class After(Record, kind="renamed"):
        width: int = field(metadata=stored_as("size"))

    assert flatten(After(3)) == flatten(Before(3))
    assert unflatten(*flatten(Before(3)), {}) == After(3)
    assert describe(After(3)) == describe(Before(3)) != describe(After(4))


def test_an_older_format_passes_through_each_migration_in_turn(tmp_path, monkeypatch):
    def appending(word):
        def migrate(tree, tensors):
            tree["items"]["model"]["fields"]["method"] += word
            return tree

        return migrate

    monkeypatch.setitem(migrations.MIGRATIONS, "model", [appending("-2"), appending("-3")])
    model = dubito.load(STORED / "started.dubito")
    assert model.method_ == "single-2-3"
    model.save(tmp_path / "m")
    assert dubito.load(tmp_path / "m").method_ == "single-2-3"


def test_a_field_from_a_later_release_asks_for_an_upgrade(tmp_path):
    file = shutil.copy(STORED / "started.dubito", tmp_path)
    rewrite(file, lambda content: content.replace('"stackable"', '"later": 1, "stackable"'))
    with pytest.raises(DubitoError, match=r"'networks' with a field 'later'.*Upgrade dubito"):
        dubito.load(file)


if __name__ == "__main__":
    SCHEMA.write_text("\n".join([*schema(), ""]))
