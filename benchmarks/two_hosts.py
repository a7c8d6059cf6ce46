"""A fit and a study on two hosts, against one process; then again with one rank killed.

Usage: python benchmarks/two_hosts.py [fit] [study]

The hosts are two network namespaces that a virtual cable joins, each with a working folder of its
own. Making them needs root and iproute2.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

HOSTS = {"dubito-a": "192.0.2.1", "dubito-b": "192.0.2.2"}  # A range that is kept for examples.
FIT = """
import numpy as np, dubito
X, y, X_test, _ = dubito.load_dataset("digits")
mark = lambda event: open(f"epoch-{event.epoch}", "w").close()
# Stacks of two and of four members round differently, so the loop shows more.
run = {"epochs": 40, "patience": None, "execution": "loop", "checkpoint": "run"}
clf = dubito.Classifier("mlp", "ensemble(members=4)", callbacks=[mark], **run)
np.save("probs.npy", clf.fit(X, y).predict_proba(X_test))
"""
STUDY = """
data = "digits"
seeds = 3
shifts = ["rotation"]
methods = ["single", "ensemble(members=3)"]
[train]
epochs = 20
"""
JOBS = {"fit": ["fit.py"], "study": ["-m", "dubito", "benchmark", "study.toml", "--out", "out"]}
# Whether a job is part of the way through, from the hosts' folders.
UNDER_WAY: dict[str, Callable[[list[Path]], bool]] = {
    "fit": lambda folders: (folders[0] / "epoch-15").exists(),
    "study": lambda folders: any(folders[1].glob("out/models/*.json")),
}


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


@contextmanager
def namespaces() -> Iterator[None]:
    with ExitStack() as cleanup:
        for host in HOSTS:
            ip(f"netns add {host}")
            cleanup.callback(ip, f"netns delete {host}")
        first, second = HOSTS
        ip(f"link add cable netns {first} type veth peer name cable netns {second}")
        for host, address in HOSTS.items():
            ip(f"-n {host} address add {address}/24 dev cable")
            ip(f"-n {host} link set cable up")
            ip(f"-n {host} link set lo up")
        yield


def folder(path: Path) -> Path:
    path.mkdir()
    (path / "fit.py").write_text(FIT)
    (path / "study.toml").write_text(STUDY)
    return path


def start(job: str, folders: list[Path]) -> list[subprocess.Popen[bytes]]:
    agents = []
    for rank, (host, cwd) in enumerate(zip(HOSTS, folders, strict=True)):
        command = ["ip", "netns", "exec", host, sys.executable, "-m", "torch.distributed.run"]
        command += ["--nnodes=2", f"--node-rank={rank}", f"--master-addr={HOSTS['dubito-a']}"]
        env = os.environ | {"GLOO_SOCKET_IFNAME": "cable"}
        with (cwd / "log").open("w") as log:
            agents.append(
                subprocess.Popen(command + JOBS[job], cwd=cwd, env=env, stdout=log, stderr=log)
            )
    return agents


def result(job: str, cwd: Path) -> np.ndarray:
    if job == "fit":
        return np.load(cwd / "probs.npy")
    return pd.read_csv(cwd / "out/results.csv").select_dtypes("number").fillna(0).to_numpy()


def report(label: str, job: str, folders: list[Path], expected: np.ndarray) -> None:
    statuses = [agent.wait() for agent in start(job, folders)]
    assert statuses == [0, 0], [(cwd / "log").read_text() for cwd in folders]
    gap = max(abs(result(job, cwd) - expected).max() for cwd in folders)
    print(f"{job}, {label}: differs from one process by {gap:.1g}")
    show(folders, "Rank ", "already")


def show(folders: list[Path], *words: str) -> None:
    lines = (line for cwd in folders for line in (cwd / "log").read_text().splitlines())
    print("".join(f"    {line}\n" for line in lines if any(w in line for w in words)), end="")


def check(job: str, root: Path) -> None:
    alone = folder(root / "alone")
    subprocess.run([sys.executable, *JOBS[job]], cwd=alone, check=True, capture_output=True)
    expected = result(job, alone)
    report("two hosts", job, [folder(root / host) for host in HOSTS], expected)
    folders = [folder(root / f"{host}-killed") for host in HOSTS]
    agents = start(job, folders)
    while not UNDER_WAY[job](folders) and agents[1].poll() is None:
        time.sleep(0.02)
    os.kill(int(subprocess.check_output(["pgrep", "-P", str(agents[1].pid)])), signal.SIGKILL)
    print(f"{job}, rank 1 killed: exit statuses {[agent.wait() for agent in agents]}")
    show(folders[:1], "has died")
    (folders[0] / "epoch-1").unlink(missing_ok=True)
    report("resumed", job, folders, expected)
    assert not (folders[0] / "epoch-1").exists(), "The fit started afresh."


if __name__ == "__main__":
    with namespaces():
        for name in sys.argv[1:] or JOBS:
            with tempfile.TemporaryDirectory() as temporary:
                check(name, Path(temporary))
