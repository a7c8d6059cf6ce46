"""Score the default for photographs and texts, beside logistic regressions on the same features.

Each result is added to a file as it comes, so an interrupted run goes on where it stopped.
"""

import argparse
import json
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import train_test_split

import dubito
from dubito.data.embedding import Embedder, remembering_features
from dubito.data.items import kind_of, objects
from dubito.model.backbone_choice import DEFAULTS
from dubito.nets.backbones.hub import HubBackbone

PEERS = {
    "logistic": lambda: LogisticRegression(max_iter=1000),
    "logistic-cv": lambda: LogisticRegressionCV(max_iter=1000, scoring="neg_log_loss"),
}
# The recipe was chosen on pairs of these domains, and on CLINC150's validation rows.
DEVELOPED = {"amazon", "webcam", "amazon_cells", "yelp"}
RATES = (0.01, 0.05)

Rows = tuple[np.ndarray, np.ndarray]


class Case(NamedTuple):
    home: str
    seed: int
    train: Rows
    tests: dict[str, Rows]


def across(domains: dict[str, Rows], seeds: int) -> Iterator[Case]:
    """Train on 70% of a domain, and test on the rest of it and on all of the others."""
    for seed in range(seeds):
        for home, (X, y) in domains.items():
            train, test = train_test_split(
                range(len(y)), test_size=0.3, random_state=seed, stratify=y
            )
            yield Case(home, seed, (X[train], y[train]), domains | {home: (X[test], y[test])})


def photos(data: Path, seeds: int) -> Iterator[Case]:
    files = {each.name: sorted(each.glob("*/*")) for each in sorted(data.glob("photos/*/"))}
    rows = {k: (objects(v), np.array([file.parent.name for file in v])) for k, v in files.items()}
    return across(rows, seeds)


def reviews(data: Path, seeds: int) -> Iterator[Case]:
    sites = {}
    for file in sorted(data.glob("text/reviews/*_labelled.txt")):
        lines = file.read_text("utf-8").strip().split("\n")
        texts, labels = zip(*(line.rsplit("\t", 1) for line in lines), strict=True)
        sites[file.stem.removesuffix("_labelled")] = objects(texts), np.array(labels)
    return across(sites, seeds)


def intents(data: Path, seeds: int) -> Iterator[Case]:
    """Thirty requests for each intent."""

    def rows(table: pd.DataFrame) -> Rows:
        return table.text.to_numpy(object), table.intent.to_numpy(str)

    train, test, beyond = (
        pd.read_csv(data / "text" / "clinc150" / f"{name}.csv")
        for name in ("train", "test", "out_of_scope")
    )
    for seed in range(seeds):
        some = train.groupby("intent").sample(30, random_state=seed)
        # Its test rows lie a little further from the training rows than the unused ones do.
        tests = {"clinc": test, "unused": train.drop(some.index)[::3], "out-of-scope": beyond}
        yield Case("clinc", seed, rows(some), {name: rows(each) for name, each in tests.items()})


def features(X: np.ndarray) -> np.ndarray:
    backbone = HubBackbone.of(DEFAULTS[kind_of(X)], kind_of(X))
    return np.stack([cell.features for cell in Embedder()(backbone, X)])


def results(method: str, case: Case) -> Iterator[dict[str, Any]]:
    """One for each of the case's tests."""
    start, read = time.process_time(), features if method in PEERS else np.asarray
    model = PEERS.get(method, lambda: dubito.Classifier(method=method, random_state=case.seed))()
    model.fit(read(case.train[0]), case.train[1])
    about: dict[str, Any] = {"cpu_seconds": time.process_time() - start}
    if method not in PEERS:
        with tempfile.TemporaryDirectory() as folder:
            model.save(file := Path(folder, "model"))
            about["megabytes"] = file.stat().st_size / 1e6
    for name, (X, y) in case.tests.items():
        found = {"test": name, **about}
        if np.isin(y, model.classes_).all():
            probs, truth = model.predict_proba(read(X)), np.searchsorted(model.classes_, y)
            found["accuracy"] = float(np.mean(probs.argmax(1) == truth))
            found["nll"] = float(-np.log(probs[np.arange(len(y)), truth]).mean())
        if method == "auto":
            found |= {f"flagged_{r:.0%}": float(model.unfamiliar(X, r).mean()) for r in RATES}
        yield found


def summary(table: pd.DataFrame) -> pd.DataFrame:
    developed = table.home.isin(DEVELOPED) & table.test.isin(DEVELOPED)
    shifted = (table.home != table.test) & (table.data != "intents")
    part = np.where(shifted, np.where(developed, "shifted, developed on", "shifted, new"), "home")
    part = np.where(table.data == "intents", table.test, part)
    parts = [table.assign(part=part), table[shifted].assign(part="shifted, all")]
    means = pd.concat(parts).groupby(["data", "part", "method"]).mean(numeric_only=True)
    return means.drop(columns=["seed"])


DATA: dict[str, Callable[[Path, int], Iterator[Case]]] = {
    "photos": photos,
    "intents": intents,
    "reviews": reviews,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="holds photos/ and text/")
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--methods", nargs="+", default=["auto", *PEERS])
    parser.add_argument("--domains", nargs="+", help="use only these")
    parser.add_argument("--train-on", nargs="+", help="train on only these")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("backbones.jsonl"))
    given = parser.parse_args()
    given.out.touch()
    rows = [*map(json.loads, given.out.read_text().splitlines())]
    done = {(row["home"], row["seed"], row["method"]) for row in rows}
    with warnings.catch_warnings(action="ignore"), remembering_features():
        cases = (
            (data, case) for data in given.data for case in DATA[data](given.data_dir, given.seeds)
        )
        for data, case in cases:
            if case.home not in (given.train_on or given.domains or [case.home]):
                continue
            tests = {name: case.tests[name] for name in given.domains or case.tests}
            for method in (m for m in given.methods if (case.home, case.seed, m) not in done):
                key = {"data": data, "home": case.home, "seed": case.seed, "method": method}
                new = [key | found for found in results(method, case._replace(tests=tests))]
                with given.out.open("a") as file:
                    file.writelines(json.dumps(row) + "\n" for row in new)
                rows += new
    print(summary(pd.DataFrame(rows)).round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
