"""Calibrating a fine-tuned transformer, with no training.

    pip install transformers
    python examples/transformer.py [REVIEWS.csv]

The file has the columns `text` and `label`, NEGATIVE or POSITIVE. Half of its rows calibrate and
half are scored. The default, reviews.csv beside this script, was written and labelled by a
language model; it is small, and hard on purpose.
"""

import sys
from pathlib import Path

import pandas as pd

import dubito
from dubito import metrics

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REVIEWS = Path(__file__).with_name("reviews.csv")


def main(path=REVIEWS, model=NAME) -> None:
    reviews = pd.read_csv(path).sample(frac=1, random_state=0)
    seen, new = reviews[::2], reviews[1::2]

    plain = dubito.wrap(model)
    calibrated = dubito.wrap(model).calibrate(seen["text"], seen["label"])

    print(f"{len(new)} reviews   accuracy  confidence   NLL")
    for name, clf in {"as it came": plain, "calibrated": calibrated}.items():
        p = clf.predict_dist(new["text"])
        accuracy, nll = metrics.accuracy(p, new["label"]), metrics.nll(p, new["label"])
        print(f"{name:12} {accuracy:8.1%} {p.confidence.mean():11.1%} {nll:5.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
