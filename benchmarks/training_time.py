"""A method's whole `fit` against its baseline's, with the MNIST presets' recipe.

Usage: python benchmarks/training_time.py DATA_DIR [ROUNDS [BATCH]]
       python benchmarks/training_time.py DATA_DIR cifar10

The second compares only `auto` with the ensemble, on ResNet-20s.

The contenders take turns. Times are the process's own, so run it with OMP_NUM_THREADS=1.
"""

import sys
import time
from statistics import median

import dubito

RECIPE = {"net": "lenet5", "epochs": 6, "lr": 3e-3, "patience": None}
BASELINES = {"snapshot": "single", "swag": "single", "shift-aware": "ensemble", "auto": "ensemble"}


def main(data_dir: str, rounds: str = "3", batch: str = "32") -> None:
    X, y, _, _ = dubito.load_dataset("mnist", data_dir)

    def seconds(method: str, rows: int = 5000) -> float:
        start = time.process_time()
        dubito.Classifier(method=method, batch_size=int(batch), **RECIPE).fit(X[:rows], y[:rows])
        return time.process_time() - start

    seconds("single", 500)
    order = ["snapshot", "single", "swag", "ensemble", "shift-aware", "auto"]
    times = [{method: seconds(method) for method in order} for _ in range(int(rounds))]
    for method, baseline in BASELINES.items():
        ratio = median(each[method] / each[baseline] for each in times)
        print(
            f"{method}: {ratio:.2f} times {baseline}'s {median(t[baseline] for t in times):.0f} s"
        )


def cifar(data_dir: str) -> None:
    """The recipe of `cifar10-short` on a tenth of its images, for a fifth of its epochs."""
    X, y, _, _ = dubito.load_dataset("cifar10", data_dir)
    recipe = {"epochs": 3, "batch_size": 128, "optimizer": "sgd", "lr": 0.1, "augment": "crop-flip"}
    times = []
    for method in ("ensemble", "auto"):
        start = time.process_time()
        dubito.Classifier("resnet20", method, patience=None, **recipe).fit(X[:2000], y[:2000])
        times.append(time.process_time() - start)
    print(f"auto: {times[1] / times[0]:.2f} times the ensemble's {times[0]:.0f} s")


if __name__ == "__main__":
    cifar(sys.argv[1]) if sys.argv[2:] == ["cifar10"] else main(*sys.argv[1:])
