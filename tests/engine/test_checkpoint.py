import signal
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from support import Small, assert_same_weights, planned, python, running

from dubito import Classifier, DubitoError
from dubito.engine.loop import train
from dubito.storage import archive

SETTINGS = {
    "net": Small,
    "method": "ensemble",
    "epochs": 6,
    "validation": 0.2,
    "schedule": "cosine",
    "lr": 0.01,
}


@dataclass
class Watcher:
    """Sums the weights, as SWA would, and presses Ctrl-C at a chosen step."""

    stop_at = None

    def __post_init__(self):
        self.steps = set()

    def __call__(self, memory, module, clock):
        if clock.step == self.stop_at:
            raise KeyboardInterrupt
        self.steps.add(clock.step)
        memory["sum"] = memory.get("sum", 0) + module[0].weight.detach()


@pytest.mark.parametrize(
    ("before", "after", "optimizer", "tolerance"),
    [
        ("stacked", "stacked", "adam", 0),
        ("loop", "loop", "sgd", 0),
        ("stacked", "loop", "adam", 1e-4),
    ],
)
def test_interrupted_and_resumed_equals_unbroken(
    blobs, tmp_path, before, after, optimizer, tolerance
):
    def run(watcher, **settings):
        plan, data = planned(*blobs, optimizer=optimizer, **SETTINGS, **settings)
        return train(replace(plan, collectors=(watcher,)), data)

    unbroken, first, second = run(Watcher(), execution=before), Watcher(), Watcher()
    first.stop_at = 11
    with pytest.raises(KeyboardInterrupt):
        run(first, execution=before, checkpoint=tmp_path)
    resumed = run(second, execution=after, checkpoint=tmp_path)
    assert min(second.steps) > 1
    assert_same_weights(resumed, unbroken, tolerance)
    torch.testing.assert_close(resumed.collected, unbroken.collected)
    torch.testing.assert_close(resumed.run.curves, unbroken.run.curves)


KILLED = """
import os, signal, sys
import numpy as np
import dubito
from support import Small

def schedule(progress):
    if sys.argv[1] == "kill" and progress > 0.6 and os.path.exists("run"):
        os.kill(os.getpid(), signal.SIGKILL)
    return 1 - progress

X, y = np.load("X.npy"), np.load("y.npy")
model = dubito.Classifier(Small, epochs=6, schedule=schedule, checkpoint="run", device="cpu")
np.save("probs.npy", model.fit(X, y).predict_proba(X))
"""


def test_a_run_killed_with_sigkill_resumes(blobs, tmp_path):
    np.save(tmp_path / "X.npy", blobs[0])
    np.save(tmp_path / "y.npy", blobs[1])
    assert python("-c", KILLED, "kill", cwd=tmp_path).returncode == -signal.SIGKILL
    assert 0 < archive.read(tmp_path / "run" / "run-0.checkpoint", "checkpoint")["epochs"] < 6
    assert python("-c", KILLED, "resume", cwd=tmp_path).stderr == ""
    unbroken = Classifier(Small, epochs=6, schedule=lambda t: 1 - t, device="cpu").fit(*blobs)
    expected = unbroken.predict_proba(blobs[0])
    np.testing.assert_allclose(np.load(tmp_path / "probs.npy"), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"lr": 0.5}, "lr"),
        ({"epochs": 3}, "epochs"),
        ({"random_state": 1}, "random_state"),
        ({"method": "single"}, "members"),
        ({"schedule": "cosine"}, "schedule"),
        ({"net": "mlp(activation=relu)"}, "net"),
        ({}, "data"),
    ],
)
def test_other_data_or_settings_are_refused(blobs, tmp_path, change, named):
    model = Classifier(method="ensemble", epochs=2, checkpoint=tmp_path).fit(*blobs)
    stored, X = (tmp_path / "run-0.checkpoint").read_bytes(), blobs[0].copy()
    X[77, 1] += 0 if change else 0.01
    with pytest.raises(DubitoError, match=f"differs in: .*{named}"):
        model.set_params(**change).fit(X, blobs[1])
    assert (tmp_path / "run-0.checkpoint").read_bytes() == stored


def test_a_run_of_two_processes_resumes_in_one(blobs, tmp_path):
    plan, data = planned(*blobs, **SETTINGS)
    first = Watcher()
    first.stop_at = 11
    with pytest.raises((KeyboardInterrupt, DubitoError)):
        train(replace(running(plan, n_jobs=2, checkpoint=tmp_path), collectors=(first,)), data)
    plan, second = planned(*blobs, **SETTINGS, checkpoint=tmp_path)[0], Watcher()
    resumed = train(replace(plan, collectors=(second,)), data)
    assert min(second.steps) > 1
    assert_same_weights(resumed, train(running(plan, checkpoint=None), data), 1e-4)
