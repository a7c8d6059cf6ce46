"""`n_jobs`: this process as rank 0, with helpers of its own on the same machine."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from filelock import FileLock
from torch import distributed as dist

from dubito.core.data import Data
from dubito.core.plan import Plan
from dubito.engine.devices import gpu_works
from dubito.engine.distributed.ranks import RankLost, Ranks, launched
from dubito.errors import DubitoError
from dubito.storage.files import using_temporary_folder

Job = Callable[[Plan, Data, Ranks], Any]


@contextmanager
def processes(job: Job, plan: Plan, data: Data) -> Iterator[Ranks]:
    """The ranks for a run. Any that are started here run `job`, as the caller is about to."""
    size = min(plan.runtime.n_jobs, len(plan.seeds))
    with closing(launched()) as ranks:
        if ranks.size > 1 or size == 1:
            yield ranks
            return
    with ExitStack() as cleanup:
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(max(1, torch.get_num_threads() // size))
        with using_temporary_folder():
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dubito-")))
            cleanup.enter_context(FileLock(folder / "parent"))
            _write_job(folder, job, plan, data, size)
        workers = {rank: _start(folder, rank, cleanup) for rank in range(1, size)}
        # Connecting to a worker that has already failed would wait for ever.
        while not all((folder / f"ready-{rank}").exists() for rank in workers):
            if any(worker.poll() is not None for worker in workers.values()):
                raise _failure(folder, workers)
            time.sleep(0.02)
        try:
            yield cleanup.enter_context(closing(_connect(folder, 0, size)))
        except RankLost as error:
            raise _failure(folder, workers) from error


def serve() -> None:
    """A worker's life: read the job that the parent wrote, and run it."""
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    threading.Thread(target=_follow_parent, args=(folder,), daemon=True).start()
    status = 1
    try:
        job, plan, data, size, threads = cloudpickle.loads((folder / "job").read_bytes())
        torch.set_num_threads(threads)
        if plan.runtime.device == torch.device("cuda"):
            device = torch.device("cuda", rank % torch.cuda.device_count())
            if gpu_works(device):
                plan = replace(plan, runtime=replace(plan.runtime, device=device))
        (folder / f"ready-{rank}").touch()
        job(plan, data, _connect(folder, rank, size))
        status = 0
    except RankLost:
        status = 0  # Another process failed first, and the parent reports that one.
    except Exception as error:
        (folder / f"error-{rank}").write_text(f"{type(error).__name__}: {error}", encoding="utf-8")
    finally:
        os._exit(status)


def _follow_parent(folder: Path) -> None:
    # The system frees the lock however the parent ends. A pipe would tell as much, but on Windows
    # a thread that waits on standard input can deadlock an import.
    with FileLock(folder / "parent").acquire(poll_interval=0.2):
        os._exit(1)


def _write_job(folder: Path, job: Job, plan: Plan, data: Data, size: int) -> None:
    # A private folder that only our own workers read. cloudpickle carries classes that were
    # defined in a script or a notebook, so the script needs no __main__ guard.
    plan = replace(plan, runtime=replace(plan.runtime, runs=iter(()), callbacks=()))
    try:
        with (folder / "job").open("wb") as file:
            cloudpickle.dump((job, plan, data, size, torch.get_num_threads()), file)
    except (TypeError, cloudpickle.pickle.PicklingError) as error:
        raise DubitoError(
            f"The network or the data cannot be sent to another process ({error}). "
            "Use n_jobs=1, or start the script with torchrun."
        ) from error


def _start(folder: Path, rank: int, cleanup: ExitStack) -> subprocess.Popen[bytes]:
    worker = subprocess.Popen(
        [sys.executable, "-c", f"from {__name__} import serve; serve()", str(folder), str(rank)],
        stdin=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C reaches the parent alone, which then ends the workers.
    )
    cleanup.enter_context(worker)
    cleanup.callback(worker.kill)
    return worker


def _connect(folder: Path, rank: int, size: int) -> Ranks:
    return Ranks(dist.FileStore(str(folder / "store"), -1), rank, size, local=True)


def _failure(folder: Path, workers: dict[int, subprocess.Popen[bytes]]) -> DubitoError:
    cause = "A training process stopped answering"
    for rank, worker in workers.items():
        with suppress(subprocess.TimeoutExpired):
            worker.wait(1)
        if (note := folder / f"error-{rank}").exists():
            cause = f"Training process {rank} failed with {note.read_text(encoding='utf-8')}"
        elif worker.returncode:
            cause = f"Training process {rank} died (exit status {worker.returncode})"
    return DubitoError(
        f"{cause}. Use n_jobs=1 to see the full error, or if memory is short. "
        "With checkpoint= set, the same command resumes the run."
    )
