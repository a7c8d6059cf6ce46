"""How the time to fit grows with the rows, and the memory that predicting a million rows needs."""

import time
from pathlib import Path
from statistics import median

from cases import CASES
from contenders import peak_mb

import dubito

CASE = CASES["mlp-30-128-128-2"]


def fit_seconds(rows: int) -> float:
    x, y = CASE.data(rows)
    start = time.perf_counter()
    dubito.Classifier(CASE.net, "ensemble", epochs=1, batch_size=CASE.batch, device="cpu").fit(x, y)
    return time.perf_counter() - start


def prediction_mb(model: dubito.Classifier | dubito.Regressor) -> float:
    """Peak memory beyond the input and the whole `Prediction`. Linux only."""
    x, y = (tensor.numpy() for tensor in CASE.data(1_000_000))
    model.set_params(epochs=1, device="cpu").fit(x[:2000], y[:2000])
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to what is held now.
    before = peak_mb()
    p = model.predict_dist(x)
    assert len(p.total) == len(x)
    return peak_mb() - before - sum(getattr(part, "nbytes", 0) for part in vars(p).values()) / 1e6


def main() -> None:
    for model in (
        dubito.Classifier(CASE.net, "ensemble"),
        dubito.Classifier(method="ensemble"),
        dubito.Regressor(method="ensemble"),
    ):
        name = f"{type(model).__name__}, {'built-in' if model.net == 'auto' else 'own'} network"
        print(f"{name}: a million rows need {prediction_mb(model):.0f} MB beyond input and output")
    ratios = sorted(fit_seconds(1_000_000) / fit_seconds(100_000) for _ in range(5))
    print(f"Ten times the rows take {median(ratios):.1f} times as long", end=" ")
    print(f"({ratios[0]:.1f} to {ratios[-1]:.1f})")


if __name__ == "__main__":
    main()
