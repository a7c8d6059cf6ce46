"""Five members of a user's module on one GPU: dubito beside a plain PyTorch loop.

The plain loop has its data on the GPU and indexes its batches, with no DataLoader to wait for.
Each contender first takes a few steps, so that none is timed on loading its kernels.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from unittest.mock import patch

import torch
from cases import CASES, Case
from contenders import MEMBERS, ours
from torch import Tensor

Fit = Callable[[Case, Tensor, Tensor, str], object]
EPOCHS = 10


def plain(case: Case, x: Tensor, y: Tensor, device: str) -> None:
    x, y = x.to(device), y.to(device)
    for _ in range(MEMBERS):
        net = case.net().to(device)
        optimizer = torch.optim.Adam(net.parameters(), 1e-3, fused=True)
        for _ in range(case.epochs):
            for index in torch.randperm(len(x), device=device).split(case.batch):
                optimizer.zero_grad()
                case.loss(net(x[index]), y[index]).backward()
                optimizer.step()


def with_dubito(case: Case, x: Tensor, y: Tensor, device: str, **settings: str) -> None:
    path = ours(case, x, y, device=device, **settings).__self__.execution_
    if settings.get("execution") == "graph" and not path.startswith("graph"):
        print(f"  not replayed: {path}")


def on_streams(case: Case, x: Tensor, y: Tensor, device: str) -> None:
    """With no room for a stack, each member has a stream."""
    with patch("dubito.engine.execution._GPU_BYTES", 0):
        with_dubito(case, x, y, device, execution="graph")


CONTENDERS: dict[str, Fit] = {
    "plain": plain,
    "eager": with_dubito,
    "graph": partial(with_dubito, execution="graph"),
    "graph on streams": on_streams,
    "graph of one": partial(with_dubito, execution="graph", method="single"),
}


def seconds(fit: Fit, case: Case, x: Tensor, y: Tensor, device: str) -> float:
    start = time.perf_counter()
    fit(case, x, y, device)
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES)
    parser.add_argument("--device", default="cuda", help="cpu only tries this script out")
    options = parser.parse_args()
    device = options.device
    print(f"torch {torch.__version__}", torch.cuda.get_device_name() if device != "cpu" else "")
    for name in options.cases:
        case = CASES[name]._replace(epochs=EPOCHS)
        x, y = case.data(options.steps // EPOCHS * case.batch)
        taken = {}
        for contender, fit in CONTENDERS.items():
            seconds(fit, case._replace(epochs=4), x[: case.batch], y[: case.batch], device)
            rounds = [seconds(fit, case, x, y, device) for _ in range(options.rounds)]
            taken[contender] = median(rounds)
            speed_up = taken["plain"] / taken[contender]
            print(f"{name}, {contender}: {taken[contender]:.2f} s, {speed_up:.1f} times as fast")
        five = min(taken["graph"], taken["graph on streams"])
        print(f"{name}: five replayed members cost {five / taken['graph of one']:.2f} of one")


if __name__ == "__main__":
    main()
