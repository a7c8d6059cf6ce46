"""Every kind of record that a file may hold, and the module that defines it.

A module is imported when a file first needs it, so loading never hangs on what the program
happens to have imported. The likelihoods are not listed: their package imports all of them.
"""

from importlib import import_module
from typing import Any

from dubito.errors import DubitoError

KINDS = {
    "affine": "dubito.methods.parts.transcribed",
    "all-diagonal-curvature": "dubito.methods.parts.curvature",
    "all-weights": "dubito.methods.parts.linearised",
    "as-given": "dubito.data.inputs",
    "bagged": "dubito.methods.bagging",
    "bank": "dubito.methods.parts.novelty",
    "blended": "dubito.methods.blend",
    "boolean-column": "dubito.data.tables.columns",
    "built-in": "dubito.nets.built_in",
    "category-column": "dubito.data.tables.columns",
    "cautious": "dubito.methods.shift_aware",
    "class-mix": "dubito.methods.parts.mixing",
    "concrete": "dubito.methods.concrete_dropout",
    "conformal": "dubito.core.conformal",
    "date-column": "dubito.data.tables.columns",
    "diagonal-curvature": "dubito.methods.parts.curvature",
    "draws": "dubito.methods.parts.draws",
    "dropped": "dubito.methods.parts.dropout",
    "dropped-inputs": "dubito.methods.parts.dropout",
    "familiar": "dubito.data.drift.familiar",
    "fenced": "dubito.methods.parts.fence",
    "fixed-noise": "dubito.methods.mc_dropout",
    "forest": "dubito.methods.parts.companions",
    "frame": "dubito.data.tables.frame",
    "full-curvature": "dubito.methods.parts.curvature",
    "gaussian-mix": "dubito.methods.parts.mixing",
    "growth": "dubito.methods.parts.growth",
    "images": "dubito.data.inputs",
    "imported": "dubito.methods.parts.foreign",
    "kronecker-curvature": "dubito.methods.parts.curvature",
    "laplace": "dubito.methods.laplace",
    "last-layer": "dubito.methods.parts.linearised",
    "layout": "dubito.data.files.options",
    "live": "dubito.methods.parts.transcribed",
    "masked": "dubito.methods.dropconnect",
    "mixture": "dubito.methods.parts.gating",
    "model": "dubito.store",
    "networks": "dubito.engine.networks",
    "new-head": "dubito.methods.parts.gating",
    "noisy": "dubito.wrapping",
    "noted": "dubito.core.fitted",
    "novelty": "dubito.methods.parts.novelty",
    "number-column": "dubito.data.tables.columns",
    "own": "dubito.nets.own",
    "packing": "dubito.core.packing",
    "passes": "dubito.methods.parts.dropout",
    "plug-ins": "dubito.methods.parts.plugins",
    "pool": "dubito.core.fitted",
    "profile": "dubito.data.drift.profile",
    "ramped": "dubito.nets.ramps",
    "rank-one": "dubito.methods.batch_ensemble",
    "reference": "dubito.data.drift.watch",
    "relaxed": "dubito.methods.parts.relaxing",
    "run": "dubito.core.fitted",
    "started": "dubito.nets.started",
    "table": "dubito.data.inputs",
    "tempered": "dubito.core.fitted",
    "transform": "dubito.methods.parts.transforms",
    "trees": "dubito.methods.parts.transcribed",
    "viewed": "dubito.methods.views",
}

_classes: dict[str, Any] = {}


def register(kind: str, record: type) -> None:
    """Note the class of a kind. A plug-in may define its own again, as a notebook does."""
    earlier = _classes.get(kind, record)
    same = (earlier.__module__, earlier.__name__) == (record.__module__, record.__name__)
    if not same and ":" not in kind:
        raise TypeError(f"{record.__name__} and {earlier.__name__} both have the kind {kind!r}.")
    _classes[kind] = record


def look_up(kind: str) -> Any:
    """The class of a kind. Only this table, and never the file, says what is imported."""
    if kind not in _classes:
        import_module(KINDS.get(kind, "dubito.likelihoods"))
    if kind not in _classes:
        raise unknown(kind)
    return _classes[kind]


def unknown(kind: str, detail: str = "") -> DubitoError:
    """The error for a record from a later release, or from a plug-in that is not here."""
    package, outside, _ = str(kind).partition(":")
    cure = f"Import or upgrade {package!r}" if outside else "Upgrade dubito"
    return DubitoError(
        f"The file holds a {kind!r}{detail}, which this dubito does not know. {cure}."
    )
