"""Every kind of record that a file may hold, and the module that defines it.

A module is imported when a file first needs it, so loading never hangs on what the program
happens to have imported. The likelihoods are not listed: their package imports all of them.
"""

from importlib import import_module
from typing import Any

from dubito.errors import DubitoError

KINDS = {
    "activations": "dubito.drift.neighbours",
    "adapted": "dubito.methods.ensembles.lora",
    "adaptive": "dubito.calibration.adaptive",
    "affine": "dubito.nets.tabular",
    "all-diagonal-curvature": "dubito.methods.laplace.curvature",
    "all-weights": "dubito.methods.laplace.linearisation",
    "as-given": "dubito.data.inputs",
    "background": "dubito.drift.background",
    "bagged": "dubito.methods.ensembles.bagging",
    "bank": "dubito.methods.shift.novelty",
    "blended": "dubito.methods.blend.method",
    "boolean-column": "dubito.data.tables.columns",
    "built-in": "dubito.nets.built_in",
    "category-column": "dubito.data.tables.columns",
    "cautious": "dubito.methods.shift.shift_aware",
    "class-discount": "dubito.newness.discounts",
    "class-mix": "dubito.methods.blend.mix",
    "class-moments": "dubito.adaptation.moments",
    "clock": "dubito.newness.signs",
    "compared-features": "dubito.adaptation.features",
    "concrete": "dubito.methods.dropout.concrete",
    "conformal": "dubito.calibration.conformal",
    "date-column": "dubito.data.tables.columns",
    "diagonal-curvature": "dubito.methods.laplace.curvature",
    "directions": "dubito.drift.neighbours",
    "discount-size": "dubito.newness.discounts",
    "draws": "dubito.methods.weights.draws",
    "dropped": "dubito.methods.dropout.masks",
    "dropped-inputs": "dubito.methods.dropout.masks",
    "each-calibrated": "dubito.calibration.conformal",
    "each-target": "dubito.methods.each_target",
    "embedded-column": "dubito.data.embedded",
    "embedded-frame": "dubito.data.embedded",
    "familiar": "dubito.drift.outliers",
    "fenced": "dubito.methods.blend.extrapolation",
    "fixed-noise": "dubito.methods.dropout.mc_dropout",
    "forest": "dubito.methods.blend.forest",
    "frame": "dubito.data.tables.frame",
    "full-curvature": "dubito.methods.laplace.curvature",
    "gap-losses": "dubito.newness.kinds",
    "gaps": "dubito.newness.signs",
    "gaussian-mix": "dubito.methods.blend.mix",
    "gaussian-process": "dubito.methods.blend.gaussian_process",
    "growth": "dubito.methods.shift.distance_temperature",
    "held-out-cells": "dubito.adaptation.weighting",
    "held-out-sample": "dubito.adaptation.sample",
    "horizon": "dubito.methods.blend.horizon",
    "hub-backbone": "dubito.backbones.hub",
    "images": "dubito.data.inputs",
    "imported": "dubito.methods.combining.sklearn_member",
    "kernel": "dubito.methods.blend.kernel",
    "kronecker-curvature": "dubito.methods.laplace.curvature",
    "laplace": "dubito.methods.laplace.method",
    "last-layer": "dubito.methods.laplace.linearisation",
    "layout": "dubito.data.layout",
    "level-effects": "dubito.data.tables.columns",
    "limited-mix": "dubito.methods.blend.limited_mix",
    "linear-heads": "dubito.methods.heads",
    "live": "dubito.methods.combining.sklearn_conversion",
    "log-linked": "dubito.nets.tabular",
    "masked": "dubito.methods.weights.dropconnect",
    "mixture": "dubito.methods.moe.mixture",
    "model": "dubito.api.model",
    "module-backbone": "dubito.backbones.module",
    "n-grams": "dubito.backbones.ngrams",
    "neighbours": "dubito.drift.neighbours",
    "networks": "dubito.engine.networks",
    "new-head": "dubito.methods.moe.gates",
    "new-levels": "dubito.methods.blend.new_levels",
    "newness": "dubito.newness.kinds",
    "noisy": "dubito.api.wrapping",
    "norm-moments": "dubito.adaptation.norms",
    "noted": "dubito.core.fitted",
    "novelty": "dubito.methods.shift.novelty",
    "number-column": "dubito.data.tables.columns",
    "number-discount": "dubito.newness.discounts",
    "outcomes": "dubito.calibration.outcomes",
    "own": "dubito.nets.user.module",
    "packing": "dubito.core.dictionary",
    "passes": "dubito.methods.dropout.masks",
    "plug-ins": "dubito.methods.plugins",
    "pool": "dubito.core.fitted",
    "predictive": "dubito.calibration.conformal",
    "preprocessed": "dubito.data.preprocessed",
    "pretrained": "dubito.nets.pretrained",
    "process-cells": "dubito.methods.blend.gaussian_process",
    "profile": "dubito.drift.profile",
    "ramped": "dubito.methods.blend.piecewise_linear",
    "rank-one": "dubito.methods.ensembles.batch_ensemble",
    "reference": "dubito.drift.reference",
    "relaxed": "dubito.methods.moe.tempered_gate",
    "row-kind": "dubito.newness.kinds",
    "run": "dubito.core.fitted",
    "sign-reader": "dubito.newness.signs",
    "sparse-trees": "dubito.nets.trees",
    "started": "dubito.nets.warm_start",
    "student-classes": "dubito.methods.distillation.student",
    "student-inputs": "dubito.methods.blend.student_inputs",
    "student-mixture": "dubito.methods.distillation.mixture",
    "student-gaussian": "dubito.methods.distillation.student",
    "subjects": "dubito.newness.signs",
    "summarised": "dubito.methods.blend.summaries",
    "table": "dubito.data.inputs",
    "table-student": "dubito.methods.blend.student",
    "taught": "dubito.methods.blend.method",
    "target-sample": "dubito.adaptation.sample",
    "target-summary": "dubito.adaptation.sample",
    "tempered": "dubito.core.fitted",
    "texture-distance": "dubito.methods.shift.texture",
    "texture-gated": "dubito.methods.shift.texture_gate",
    "to-base-rates": "dubito.newness.discounts",
    "trained-rows": "dubito.data.copies",
    "transform": "dubito.transforms.named",
    "trees": "dubito.nets.trees",
    "two-tailed": "dubito.calibration.conformal",
    "unadapted": "dubito.adaptation.adapting",
    "uncertainty-head": "dubito.methods.distillation.student",
    "viewed": "dubito.methods.ensembles.test_time_augmentation",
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
