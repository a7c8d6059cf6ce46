"""`shared-trunk` beside one, two and five whole networks, on CIFAR-10.

    python benchmarks/sharing.py --data-dir DATA --out DIR [--net cnn] [--tuning] [METHOD ...]
    python benchmarks/sharing.py --data-dir DATA --time

Models and their outputs stay in DIR, so the same command resumes. With --tuning the scores are of
training images that no model saw, under the four corruptions that are set aside for tuning.
"""

import argparse
import re
import time
from functools import cache
from itertools import combinations
from pathlib import Path
from statistics import median

import numpy as np
from cases import PlainCNN
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp

import dubito

NETS = {"cnn": PlainCNN, "resnet20": "resnet20"}
RECIPE = {"epochs": 15, "batch_size": 128, "optimizer": "sgd", "lr": 0.1, "weight_decay": 5e-4}
RECIPE |= {"schedule": "one-cycle", "augment": "crop-flip", "patience": None, "validation": 0}
ROWS, HELD_OUT, CLEAN, CORRUPTED = 10_000, 1000, 10_000, 1000
FOR_TUNING = ("speckle_noise", "gaussian_blur", "spatter", "saturate")

Images = tuple[np.ndarray, np.ndarray]
Outputs = dict[str, np.ndarray]
"""For each part of the data: (members, rows, classes) of log probabilities."""


@cache
def images(data: Path, tuning: bool) -> dict[str, Images]:
    X, y, X_test, y_test = dubito.load_dataset("cifar10", data)
    held = slice(ROWS, ROWS + HELD_OUT)
    new, truth = (X[-CLEAN:], y[-CLEAN:]) if tuning else (X_test[:CLEAN], y_test[:CLEAN])
    kinds = [
        each for each in dubito.shifts.parse("corruptions") if (each.kind in FOR_TUNING) == tuning
    ]
    corrupted = np.concatenate([each.apply(new[:CORRUPTED], 3) for each in kinds])
    return {
        "train": (X[:ROWS], y[:ROWS]),
        "held out": (X[held], y[held]),
        "clean": (new, truth),
        "corrupted": (corrupted, np.tile(truth[:CORRUPTED], len(kinds))),
    }


def trained(given: argparse.Namespace, method: str, seed: int) -> tuple[dubito.Classifier, Path]:
    name = given.out / f"{given.net}-{re.sub(r'[^a-z0-9]+', '-', method)}-{seed}"
    net, file = NETS[given.net], name.with_suffix(".dubito")
    if not file.exists():
        model = dubito.Classifier(net, method, random_state=seed, checkpoint=name, **RECIPE)
        model.fit(*images(given.data_dir, given.tuning)["train"]).save(file)
    return dubito.load(file, None if isinstance(net, str) else net), name


def outputs(given: argparse.Namespace, method: str, seed: int) -> Outputs:
    model, name = trained(given, method, seed)
    file = name.with_suffix(".tuning.npz" if given.tuning else ".npz")
    if not file.exists():
        parts = {n: X for n, (X, _) in images(given.data_dir, given.tuning).items() if n != "train"}
        np.savez(file, **{n: model.predict_dist(X).member_log_probs for n, X in parts.items()})
    return dict(np.load(file))


def scores(found: Outputs, data: dict[str, Images], members: object = slice(None)) -> np.ndarray:
    """Accuracy and NLL, clean and corrupted, with a temperature from the held-out images."""

    def mixed(part: str, temperature: float) -> np.ndarray:
        logs = found[part][members]
        return log_softmax((logsumexp(logs, 0) - np.log(len(logs))) / temperature, 1)

    def nll(part: str, temperature: float) -> float:
        return -np.take_along_axis(mixed(part, temperature), data[part][1][:, None], 1).mean()

    best = minimize_scalar(lambda t: nll("held out", t), bounds=(0.3, 5)).x
    return np.array(
        [
            score
            for part in ("clean", "corrupted")
            for score in ((mixed(part, 1).argmax(1) == data[part][1]).mean(), nll(part, best))
        ]
    )


def compare(given: argparse.Namespace) -> None:
    """The seeds are for the other methods: an ensemble already averages over five."""
    data, whole = images(given.data_dir, given.tuning), outputs(given, "ensemble", 0)
    rows = {
        f"{count} of the ensemble": np.mean(
            [scores(whole, data, [*some]) for some in combinations(range(5), count)], 0
        )
        for count in (1, 2, 5)
    }
    one, _, five = rows.values()
    print("| Model | Accuracy | NLL | Corrupted: accuracy | NLL | Gain, clean | Gain, corrupted |")

    def show(name: str, found: np.ndarray) -> np.ndarray:
        gains = ((one - found) / (one - five))[1::2]
        cells = [*(f"{each:.3f}" for each in found), *(f"{each:.0%}" for each in gains)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        return found

    for row in rows.items():
        show(*row)
    for name in given.methods:
        each = [
            show(f"{name}, seed {seed}", scores(outputs(given, name, seed), data))
            for seed in range(given.seeds)
        ]
        show(f"{name}, mean", np.mean(each, 0))


def timings(given: argparse.Namespace) -> None:
    """An epoch and a prediction of 2,500 images, with the two methods taking turns."""
    X, y = (each[:2500] for each in dubito.load_dataset("cifar10", given.data_dir)[:2])

    def seconds(net: object, method: str) -> np.ndarray:
        model, times = (
            dubito.Classifier(net, method, **RECIPE | {"epochs": 4}),
            [time.perf_counter()],
        )
        for work in (lambda: model.fit(X, y), lambda: model.predict_proba(X)):
            work()
            times.append(time.perf_counter())
        return np.diff(times)

    for name, net in NETS.items():
        ratios = [seconds(net, "shared-trunk") / seconds(net, "ensemble") for _ in range(3)]
        train, predict = map(median, zip(*ratios, strict=True))
        print(f"{name}: {train:.2f} of the ensemble's time to train, {predict:.2f} to predict")


def parser(about: str, usual: list[str]) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=about)
    found.add_argument("methods", nargs="*", default=usual)
    found.add_argument("--data-dir", type=Path, required=True)
    found.add_argument("--out", type=Path, default=Path("runs/sharing"))
    found.add_argument("--tuning", action="store_true")
    found.set_defaults(net="cnn")
    return found


if __name__ == "__main__":
    flags = parser(__doc__, ["shared-trunk"])
    flags.add_argument("--net", choices=NETS, default="cnn")
    flags.add_argument("--seeds", type=int, default=1)
    flags.add_argument("--time", action="store_true")
    arguments = flags.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    (timings if arguments.time else compare)(arguments)
