"""The distilled network beside its ensemble and one of that ensemble's members.

Usage: python benchmarks/distillation.py DATA_DIR CHECKPOINT_DIR [mnist] [adult] [fashion-mnist]
       STUDENT_EPOCHS=24 python benchmarks/distillation.py ...

The three share their training runs through CHECKPOINT_DIR. Times are the process's own, so run it
with OMP_NUM_THREADS=1.
"""

import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import table_cases

import dubito
from dubito import metrics
from dubito.engine.checkpoint import SharedCheckpointDir

# That of the `mnist-quick` preset.
RECIPE = {"net": "lenet5", "epochs": 8, "batch_size": 128, "lr": 3e-3, "schedule": "one-cycle"}
UNKNOWN = {"mnist": "fashion-mnist", "fashion-mnist": "mnist"}
ROUNDS = 15


def load(name: str, data: Path) -> tuple[Any, ...]:
    """Training rows, test rows, any inputs of unknown classes, and the estimator's settings."""
    if name == "adult":
        return *table_cases.splits(name, data)[0][:4], None, {}
    return *dubito.load_dataset(name, data), dubito.load_dataset(UNKNOWN[name], data)[2], RECIPE


def scores(p: dubito.Prediction, y: Any, unknown: dubito.Prediction | None) -> dict[str, float]:
    found = {"accuracy": metrics.accuracy(p, y), "nll": metrics.nll(p, y), "ece": metrics.ece(p, y)}
    for score in ("total", "epistemic") if unknown else ():
        found |= {f"auroc by {score}": metrics.auroc(p, unknown, score)}
    return found | ({"confidence on unknown": unknown.confidence.mean()} if unknown else {})


def seconds(model: dubito.Classifier, X: Any) -> float:
    start = time.process_time()
    _ = model.predict_dist(X).epistemic
    return time.process_time() - start


def compare(name: str, data: Path, checkpoints: Path) -> None:
    X, y, X_test, y_test, other, recipe = load(name, data)
    make = partial(dubito.Classifier, checkpoint=SharedCheckpointDir(checkpoints), **recipe)
    student = f"distill(student_epochs={os.environ.get('STUDENT_EPOCHS', 'none')})"
    named = {"ensemble": "ensemble", "distill": student}
    models = {name: make(method=method).fit(X, y) for name, method in named.items()}
    known = {method: model.predict_dist(X_test) for method, model in models.items()}
    unknown = {k: None if other is None else m.predict_dist(other) for k, m in models.items()}
    table = pd.DataFrame({k: scores(known[k], y_test, unknown[k]) for k in models})
    p, q = known["ensemble"], unknown["ensemble"]
    alone = [scores(p.member(k), y_test, q and q.member(k)) for k in range(p.members)]
    table.insert(0, "one network", pd.DataFrame(alone).mean())
    print(name, table.round(4), sep="\n")
    epistemic = pd.DataFrame({method: each.epistemic for method, each in known.items()})
    print(f"mean epistemic: {epistemic.mean().round(5).to_dict()}")
    print(f"its rank correlation: {epistemic.corr('spearman').iloc[0, 1]:.3f}")
    # Weights do not change the time, so the one network trains briefly.
    models["single"] = make(method="single", epochs=1).fit(X, y)
    for rows in (len(X_test), 1):
        times = [{k: seconds(m, X_test[:rows]) for k, m in models.items()} for _ in range(ROUNDS)]
        ratios = {k: round(median(t[k] / t["single"] for t in times), 2) for k in known}
        print(f"time for {rows} rows, against one network: {ratios}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # How Adult's columns are read.
    for case in sys.argv[3:] or ["mnist", "adult"]:
        compare(case, Path(sys.argv[1]), Path(sys.argv[2]))
