"""Deferring the least certain rows to a person.

    python examples/defer.py

The digits are smudged with noise, so that the model makes mistakes. The limit on uncertainty is
set on one set of labelled rows and tried on another.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import dubito


def main(error: float = 0.1, **settings) -> None:
    X, y = load_digits(return_X_y=True)
    X = X + np.random.default_rng(0).normal(0, 5, X.shape)
    X, X_rest, y, y_rest = train_test_split(X, y, test_size=0.5, random_state=0)
    X_tune, X_new, y_tune, y_new = train_test_split(X_rest, y_rest, test_size=0.5, random_state=0)
    model = dubito.Classifier(**{"method": "ensemble"} | settings).fit(X, y)

    found = model.calibrate(X_tune, y_tune).decide(X_new, max_error=error)
    wrong, deferred = found["decision"] != y_new, found["deferred"]
    print(f"answering every row: {wrong.mean():.1%} wrong")
    print(f"deferring {deferred.mean():.0%}: {wrong[~deferred].mean():.1%} of the rest wrong")
    print(f"the person sees {wrong[deferred].sum()} of the {wrong.sum()} mistakes")


if __name__ == "__main__":
    main()
