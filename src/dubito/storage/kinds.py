"""Every kind of record that a file may hold, and the module that defines it.

A module is imported when a file first needs it, so loading never hangs on what the program
happens to have imported. The likelihoods are not listed: their package imports all of them.
"""

from importlib import import_module
from typing import Any

from dubito.errors import DubitoError

_HOMES = {
    "core.dictionary": "packing",
    "core.fitted": "noted pool run tempered",
    "data.copies": "trained-rows",
    "data.dense.embedded": "position-column",
    "data.embedded": "embedded-column embedded-frame",
    "data.inputs": "as-given images table unread",
    "data.layout": "layout",
    "data.preprocessed": "preprocessed",
    "data.tables.columns": "boolean-column category-column date-column level-effects number-column",
    "data.tables.frame": "frame",
    "data.transforms.named": "transform",
    "engine.networks": "networks",
    "methods.blend.extrapolation": "fenced",
    "methods.blend.forest": "forest",
    "methods.blend.gaussian_process": "gaussian-process process-cells",
    "methods.blend.horizon": "horizon",
    "methods.blend.kernel": "kernel",
    "methods.blend.limited_mix": "limited-mix",
    "methods.blend.method": "blended taught",
    "methods.blend.mix": "class-mix gaussian-mix",
    "methods.blend.new_levels": "new-levels",
    "methods.blend.piecewise_linear": "ramped",
    "methods.blend.student": "table-student",
    "methods.blend.student_inputs": "student-inputs",
    "methods.blend.summaries": "summarised",
    "methods.combining.sklearn_conversion": "live",
    "methods.combining.sklearn_member": "imported",
    "methods.distillation.mixture": "student-mixture",
    "methods.distillation.student": "student-classes student-gaussian uncertainty-head",
    "methods.dropout.concrete": "concrete",
    "methods.dropout.masks": "dropped dropped-inputs passes",
    "methods.dropout.mc_dropout": "fixed-noise",
    "methods.each_target": "each-target",
    "methods.ensembles.bagging": "bagged",
    "methods.ensembles.batch_ensemble": "rank-one",
    "methods.ensembles.lora": "adapted",
    "methods.ensembles.test_time_augmentation": "viewed",
    "methods.heads": "linear-heads",
    "methods.laplace.curvature": (
        "all-diagonal-curvature diagonal-curvature full-curvature kronecker-curvature"
    ),
    "methods.laplace.linearisation": "all-weights last-layer",
    "methods.laplace.method": "laplace",
    "methods.moe.gates": "new-head",
    "methods.moe.mixture": "mixture",
    "methods.moe.tempered_gate": "relaxed",
    "methods.plugins": "plug-ins",
    "methods.shift.alterations": "alteration-detector",
    "methods.shift.distance_temperature": "growth",
    "methods.shift.gate": "alteration-gated",
    "methods.shift.novelty": "bank novelty",
    "methods.shift.shift_aware": "cautious",
    "methods.shift.texture_gate": "texture-distance texture-gated",
    "methods.weights.draws": "draws",
    "methods.weights.dropconnect": "masked",
    "model.model": "model",
    "model.wrapping.class_correction": "class-correction",
    "model.wrapping.container": "container",
    "model.wrapping.dense": "given-logits",
    "model.wrapping.error_model": "error-model",
    "model.wrapping.foreign": "foreign",
    "model.wrapping.modules": "noisy",
    "model.wrapping.own_models": "own-models",
    "model.wrapping.sources": "hub-source saved-predictions",
    "nets.backbones.classifier": "hub-classifier",
    "nets.backbones.hub": "hub-backbone",
    "nets.backbones.module": "module-backbone",
    "nets.backbones.ngrams": "n-grams",
    "nets.backbones.positions": "position-backbone",
    "nets.built_in": "built-in",
    "nets.position_head": "position-head",
    "nets.pretrained": "pretrained",
    "nets.tabular": "affine log-linked",
    "nets.trees": "sparse-trees trees",
    "nets.user.module": "own",
    "nets.warm_start": "started",
    "uncertainty.calibration.adaptive": "adaptive",
    "uncertainty.calibration.conformal": "conformal each-calibrated predictive two-tailed",
    "uncertainty.calibration.outcomes": "outcomes",
    "use.adapt.adapting": "unadapted",
    "use.adapt.features": "compared-features",
    "use.adapt.moments": "class-moments",
    "use.adapt.norms": "norm-moments",
    "use.adapt.sample": "held-out-sample target-sample target-summary",
    "use.adapt.weighting": "held-out-cells",
    "use.drift.background": "background",
    "use.drift.neighbours": "activations directions neighbours",
    "use.drift.outliers": "familiar",
    "use.drift.profile": "profile",
    "use.drift.reference": "reference",
    "use.newness.discounts": "class-discount discount-size number-discount to-base-rates",
    "use.newness.kinds": "gap-losses newness row-kind",
    "use.newness.signs": "clock gaps sign-reader subjects",
}
KINDS = {kind: f"dubito.{home}" for home, kinds in _HOMES.items() for kind in kinds.split()}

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
        import_module(KINDS.get(kind, "dubito.uncertainty.likelihoods"))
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
