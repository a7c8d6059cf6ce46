"""The default for images beside a plain ensemble, under alterations that it was not made for.

    python benchmarks/altered.py --data-dir DATA --out DIR [--net small|resnet20] [--sealed]

The open alterations are scored on training images that no model saw, and the sealed ones on test
images. Models stay in DIR, so the same command resumes.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from alterations import OPEN, SEALED, altered
from cases import SmallCNN
from sharing import HELD_OUT, RECIPE, ROWS

import dubito
from dubito import metrics

NETS = {"small": (SmallCNN, {"epochs": 10}), "resnet20": ("resnet20", RECIPE)}
CLEAN, ALTERED, BATCH = 10_000, 2000, 200


def trained(given: argparse.Namespace, method: str, **more: object) -> dubito.Classifier:
    """ResNet-20 trains on all of its rows, and `auto` calibrates it on a thousand more."""
    (net, recipe), seed = NETS[given.net], given.seed
    name = given.out / "-".join([given.net, method, *more, str(seed)])
    if not (file := name.with_suffix(".dubito")).exists():
        X, y = (
            each[: ROWS + HELD_OUT] for each in dubito.load_dataset("cifar10", given.data_dir)[:2]
        )
        more_rows = recipe.get("validation") == 0 and method == "auto"
        held = {"X_val": X[ROWS:], "y_val": y[ROWS:]} if more_rows else {}
        settings = {key: value for key, value in recipe.items() if not held or key != "validation"}
        model = dubito.Classifier(
            net, method, random_state=seed, checkpoint=name, **settings, **more
        )
        model.fit(X[:ROWS], y[:ROWS], **held).save(file)
    return dubito.load(file, None if isinstance(net, str) else net)


def cases(given: argparse.Namespace) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    X, y, X_test, y_test = dubito.load_dataset("cifar10", given.data_dir)
    X, y = (X_test, y_test) if given.sealed else (X[-CLEAN:], y[-CLEAN:])
    yield "clean", X[: given.clean], y[: given.clean]
    for name in SEALED if given.sealed else OPEN:
        yield name, altered(name, X[: given.altered]), y[: given.altered]


def in_batches(model: dubito.Classifier, X: np.ndarray, right: np.ndarray) -> dict[str, float]:
    """The shares of batches that raise an alarm, and whose range holds their accuracy."""
    found = []
    for start in range(0, len(X), BATCH):
        rows = slice(start, start + BATCH)
        checked = dubito.monitor(model, X[rows])
        _, lower, upper, _ = checked.to_frame().iloc[0]
        flagged = checked.to_dict()["periods"][0]["unfamiliar"]
        holds = lower <= right[rows].mean() <= upper
        found.append((flagged, bool(checked.alarms), holds, upper - lower))
    return dict(zip(["flagged", "alarms", "in range", "width"], np.mean(found, 0), strict=True))


def main(given: argparse.Namespace) -> None:
    ours, others = trained(given, "auto"), {"ensemble": trained(given, "ensemble")}
    if given.net == "small":  # Part of the gain is from the schedule that `auto` takes.
        others["one cycle"] = trained(given, "ensemble", lr=0.01, schedule="one-cycle")
    rows = {}
    for name, X, y in cases(given):
        each = {key: model.predict_dist(X) for key, model in (others | {"auto": ours}).items()}
        nll = {key: metrics.nll(predicted, y) for key, predicted in each.items()}
        rows[name] = {
            f"accuracy: {key}": metrics.accuracy(each[key], y) for key in ("ensemble", "auto")
        }
        rows[name] |= {f"NLL: {key}": value for key, value in nll.items()}
        rows[name] |= {f"over {key}": nll["auto"] / nll[key] for key in others}
        rows[name] |= in_batches(ours, X, each["auto"].probs.argmax(1) == y)
    table = pd.DataFrame(rows).T
    table.loc["mean, altered"] = table[1:].mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--data-dir", type=Path, required=True)
    flags.add_argument("--out", type=Path, default=Path("runs/sharing"))
    flags.add_argument("--net", choices=NETS, default="small")
    flags.add_argument("--seed", type=int, default=0)
    flags.add_argument("--sealed", action="store_true")
    flags.add_argument("--clean", type=int, default=CLEAN, help="how many clean images to score")
    flags.add_argument("--altered", type=int, default=ALTERED, help="and how many altered ones")
    arguments = flags.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")  # That the rows have shifted.
    main(arguments)
