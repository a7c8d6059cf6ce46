import os
import signal
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from support import (
    Small,
    assert_same_weights,
    kinds_of_run,
    planned,
    python,
    running,
    spread_penalty,
)

from dubito import DubitoError
from dubito.engine.distributed import workers
from dubito.engine.loop import train

SCRIPT = """
import os
from dataclasses import replace
import numpy as np
from safetensors.torch import save_file
import dubito
from dubito.engine.loop import train
from support import planned, kinds_of_run

X, y, rank = np.load("X.npy"), np.load("y.npy"), int(os.environ["RANK"])
save_file(kinds_of_run(X, y), f"{rank}.safetensors")
model = dubito.Classifier(method="ensemble", epochs=1, random_state=None, device="cpu").fit(X, y)
np.save(f"{rank}.npy", model.predict_proba(X))

def die(memory, module, clock):
    if rank == 1 and clock.epoch == 1:
        os._exit(0)

plan, data = planned(X, y)
for mistake in (
    lambda: model.fit(X + rank * np.eye(120, 4), y),
    lambda: train(replace(plan, collectors=(die,)), data),
):
    try:
        mistake()
    except dubito.DubitoError as error:
        print(error, flush=True)
"""


def test_two_ranks_under_torchrun_equal_one_process(blobs, tmp_path):
    np.save(tmp_path / "X.npy", blobs[0])
    np.save(tmp_path / "y.npy", blobs[1])
    (tmp_path / "script.py").write_text(SCRIPT)
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    done = python(
        "-m", "torch.distributed.run", *launch, "--local-addr=127.0.0.1", "script.py", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    found = [load_file(tmp_path / f"{rank}.safetensors") for rank in range(2)]
    torch.testing.assert_close(found, [kinds_of_run(*blobs)] * 2, atol=1e-4, rtol=1e-4)
    np.testing.assert_array_equal(np.load(tmp_path / "0.npy"), np.load(tmp_path / "1.npy"))
    assert done.stdout.count("Every rank must call fit with the same data") == 2
    assert "Rank 0 lost contact" in done.stdout


def test_a_world_size_without_a_rank_is_one_process(blobs, monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    assert "processes" not in train(*planned(*blobs)).run.reason


def test_a_worker_follows_its_parent_without_standard_input(tmp_path, monkeypatch):
    ended = threading.Event()
    monkeypatch.setattr(workers, "os", SimpleNamespace(_exit=lambda status: ended.set()))
    with FileLock(tmp_path / "parent"):
        threading.Thread(target=workers._follow_parent, args=(tmp_path,), daemon=True).start()
        assert not ended.wait(0.1)
    assert ended.wait(10)


def test_two_jobs_equal_one_with_coupled_members(blobs):
    plan, data = planned(*blobs, net=Small)
    plan, threads = replace(plan, penalty=spread_penalty), torch.get_num_threads()
    shared = train(running(plan, n_jobs=2), data)
    assert_same_weights(shared, train(plan, data), 1e-4)
    assert "2 processes" in shared.run.reason
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), r"process 1 died \(exit status -9\)"),
        (lambda: 1 / 0, "process 1 failed with ZeroDivisionError"),
    ],
)
def test_a_worker_that_dies_ends_the_run(blobs, fail, message):
    parent = os.getpid()

    def collect(memory, module, clock):
        if os.getpid() != parent and clock.epoch == 1:
            fail()

    plan, data = planned(*blobs, n_jobs=2)
    with pytest.raises(DubitoError, match=message):
        train(replace(plan, collectors=(collect,)), data)
