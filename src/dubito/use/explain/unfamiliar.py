"""Which parts of a row make it unfamiliar.

Shapley values of the distance would blame a sound column as much as the broken ones that it no
longer agrees with. So this looks for a few parts whose change makes the row ordinary.
"""

import numpy as np
import pandas as pd
from torch import Tensor

from dubito.data.tables.frame import Frame, UnseenValues
from dubito.use.drift.background import owners
from dubito.use.drift.plain import named_values
from dubito.use.drift.watch import DriftMonitor
from dubito.use.explain.parts import Parts

_MOST_ADDED = 8


def never_seen(monitor: DriftMonitor, read: pd.DataFrame, encoded: Tensor) -> np.ndarray:
    """(rows, columns): a new category, a new blank, or a number beyond those of training."""
    inputs = monitor.inputs
    names = owners(inputs, encoded.shape[1])[0]
    found = np.zeros((len(encoded), len(names)), bool)
    if isinstance(inputs, Frame):
        found |= UnseenValues(inputs).add_by_column(read).T
    values = named_values(inputs, read, encoded)
    edges = {profile.name: profile.edges for profile in monitor.reference.profiles}
    for place, name in enumerate(names):
        if edges.get(name) and name != getattr(inputs, "time", None):
            numbers = values[name].to_numpy(float, na_value=np.nan)
            found[:, place] |= (numbers < edges[name][0]) | (numbers > edges[name][-1])
    return found


def to_blame(monitor: DriftMonitor, parts: Parts, unseen: np.ndarray) -> np.ndarray:
    """(parts,) for a flagged row: the `unseen` ones, and then whichever helps most, in turn."""
    blamed = unseen.copy()
    (ratio,) = nearest_without(monitor, parts, blamed[None])
    for _ in range(_MOST_ADDED):
        if ratio <= 1 or blamed.all():
            break
        tried = blamed | (np.flatnonzero(~blamed)[:, None] == np.arange(len(blamed)))
        ratios = nearest_without(monitor, parts, tried)
        if ratios.min() >= ratio:
            break
        blamed, ratio = tried[ratios.argmin()], ratios.min()
    return blamed


def nearest_without(monitor: DriftMonitor, parts: Parts, absent: np.ndarray) -> np.ndarray:
    """For each mask, the distance over its limit, with the background that suits the row best."""
    cases, count = np.arange(len(absent) * parts.backgrounds), parts.backgrounds
    steps = np.split(cases, range(parts.step, len(cases), parts.step))
    queries = (parts.query(~absent[at // count], at % count) for at in steps)
    ratios = [monitor.ratios_of(query.encoded) for query in queries]
    return np.concatenate(ratios).reshape(-1, count).min(1)
