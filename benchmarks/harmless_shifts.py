"""NLL and accuracy under shifts that leave an image easy to read, beside the plain ensemble's.

Usage: python benchmarks/harmless_shifts.py DATA_DIR [mnist|fashion-mnist] [SEEDS]

The recipe is the `unseen-shift` preset's.
"""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import ndimage

import dubito
from dubito import metrics

RECIPE = {"net": "lenet5", "epochs": 6, "lr": 3e-3, "batch_size": 32, "schedule": "one-cycle"}
METHODS = ("ensemble", "shift-aware", "auto")
ROWS, SCORED = 5000, 2000


def warped(X: np.ndarray, matrix: list[list[float]]) -> np.ndarray:
    centre = (np.array(X.shape[2:]) - 1) / 2
    offset = centre - np.array(matrix) @ centre
    return np.stack([ndimage.affine_transform(x, matrix, offset, order=1) for x in X[:, 0]])[
        :, None
    ]


def cases(name: str, X: np.ndarray, y: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    yield "clean", X, y
    X, y = X[:SCORED], y[:SCORED]
    yield "larger", warped(X, [[0.8, 0], [0, 0.8]]), y
    yield "smaller", warped(X, [[1.3, 0], [0, 1.3]]), y
    yield "thicker", ndimage.grey_dilation(X, (1, 1, 3, 3)), y
    yield "thinner", ndimage.grey_erosion(X, (1, 1, 2, 2)), y
    yield "slanted", warped(X, [[1, 0], [0.3, 1]]), y
    yield "black and white", 255 * (X > 127).astype(np.uint8), y
    if name == "mnist":
        # Other writers' digits, at the size of MNIST's and with its margin.
        _, _, small, labels = dubito.load_dataset("digits")
        large = ndimage.zoom(small / small.max(), (1, 1, 2.5, 2.5), order=1)
        yield "another source", np.pad(large, [(0, 0), (0, 0), (4, 4), (4, 4)]), labels


def main(data_dir: str, name: str = "mnist", seeds: str = "3") -> None:
    X, y, X_test, y_test = dubito.load_dataset(name, data_dir)
    tests, rows = list(cases(name, X_test, y_test)), []
    for method in METHODS:
        for seed in range(int(seeds)):
            model = dubito.Classifier(method=method, patience=None, random_state=seed, **RECIPE)
            model.fit(X[:ROWS], y[:ROWS])
            for case, images, labels in tests:
                p = model.predict_dist(images)
                rows.append((case, method, metrics.nll(p, labels), metrics.accuracy(p, labels)))
    scores = pd.DataFrame(rows, columns=["case", "method", "nll", "accuracy"])
    print(scores.pivot_table(index="case", columns="method", sort=False).round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
