"""A cross-fitted blend of networks, trees and a linear model, for tables.

Each member stops on a fold that it does not train on, so every row trains most members and has
predictions from the others. Those out-of-fold predictions set each family's share and calibrate
it, and then give the conformal scores: p(y | x) = Σ_f share_f · p_f(y | x).

Sources: Wolpert 1992 for stacking; Krogh and Vedelsby 1995 for folds within an ensemble.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import Tensor

from dubito.core.callbacks import stage
from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.input_spec import InputKind
from dubito.core.method import Method, Trait, check_supported
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows, shuffles
from dubito.core.seeds import derive
from dubito.core.splits import Folds
from dubito.engine.loop import train
from dubito.errors import DubitoError, check_choice, check_count
from dubito.likelihoods.categorical import Categorical
from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.gaussian import Gaussian
from dubito.likelihoods.scored import Scored
from dubito.methods.blend.learners import LEARNERS, fit_learner
from dubito.methods.blend.mix import Mix
from dubito.methods.blend.networks import plan_for_folds
from dubito.methods.blend.out_of_fold import every_row
from dubito.methods.blend.recipes import RECIPES, Recipe
from dubito.methods.blend.summaries import Summary
from dubito.methods.heads import fit_heads
from dubito.nets.built_in import BuiltIn
from dubito.storage.records import UNSTORED

_NEGLIGIBLE = 0.02


@dataclass(frozen=True)
class Blend(Method):
    """For tables: networks, trees and a linear model, mixed and calibrated out of fold.

    There is a network for each of the `folds` in each of `repeats` divisions of the rows, and one
    of each of the `others` for each fold of the first. They see a backbone's features as a few
    scores, while `heads` and a second forest see them all.

    >>> print(Blend(repeats=1, others=("linear",)))
    blend(repeats=1, others=[linear])
    """

    folds: int = 5
    repeats: int = 4
    others: tuple[str, ...] = tuple(LEARNERS)

    name = "blend"
    supported_likelihoods = (Categorical, Gaussian)
    traits = Trait.CROSS_FITS
    supported_inputs = frozenset({InputKind.TABLE})

    def __post_init__(self) -> None:
        check_count("folds", self.folds, 2)
        check_count("repeats", self.repeats)
        others = self.others if isinstance(self.others, tuple | list) else (self.others,)
        for name in others:
            check_choice("model in others", name, LEARNERS)
        object.__setattr__(self, "others", tuple(dict.fromkeys(others)))

    def fit(self, plan: Plan, data: Data) -> Fitted:
        self._check(plan, data)
        rows, recipe = every_row(data), RECIPES[plan.likelihood.task]
        if len(rows) < 2 * self.folds:
            raise DubitoError(
                f"blend needs two rows for each of its {self.folds} folds, but has {len(rows)}. "
                "Use fewer folds, or method='ensemble'."
            )
        seeds = plan.spawn(self.repeats).seeds
        divisions = [data.splitter.folds(rows, self.folds, derive(s, "folds")) for s in seeds]
        summary, net = Summary(rows), plan.architecture
        # A user's module expects every feature.
        if isinstance(net, BuiltIn) and net.mean is None and 0 < rows.spec.embedded < net.shape[0]:
            summary = Summary.of(rows, recipe.targets(rows, plan.likelihood), divisions[0])
            plan = replace(plan, architecture=replace(net, shape=summary.rows.spec.shape))
        networks = train(plan_for_folds(plan, summary.rows, divisions, recipe), Data(summary.rows))
        models: dict[str, tuple[Fitted, Summary]] = {"networks": (networks, summary)}
        whole, on_features = Summary(rows), summary.rows is not rows
        learners = {name: (name, summary) for name in self.others}
        if on_features and "forest" in self.others:
            learners["forest on features"] = "forest", whole
        for name, (learner, seen) in learners.items():
            with stage(plan.runtime.callbacks, f"fitting {name}"):
                models[name] = fit_learner(learner, seen.rows, divisions[0], plan, recipe), seen
        if on_features:
            with stage(plan.runtime.callbacks, "fitting heads"):
                models["heads"] = fit_heads(rows, divisions[:1], plan), whole
        return recipe.finish(_mixed(models, rows, divisions, plan, recipe), rows, plan.likelihood)

    def _check(self, plan: Plan, data: Data) -> None:
        check_supported(self, plan, data)
        if plan.penalty or plan.samples is not None or plan.row_weights is not None:
            raise DubitoError(
                "blend, which is auto for a table, gives each member rows of its own, so a method "
                "that resamples, reweights or couples them cannot go round it. Wrap 'ensemble'."
            )


@dataclass(frozen=True, eq=False, repr=False)
class Blended(Fitted, kind="blended"):
    """Unlike models, by name, and how to mix them."""

    names: tuple[str, ...]
    parts: tuple[Fitted, ...]
    mix: Mix
    unseen: Scored | None = field(default=None, metadata=UNSTORED)
    """The out-of-fold predictions."""

    @property
    def members(self) -> int:
        return sum(part.members for part in self.parts) + self.mix.added_members

    def forward(self, x: Tensor) -> Distribution:
        return self.mix([part(x) for part in self.parts])

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return self.unseen

    def details(self) -> dict[str, Any]:
        return {"shares": dict(zip(self.names, self.mix.shares, strict=True))}


def _mixed(
    models: dict[str, tuple[Fitted, Summary]],
    rows: TensorRows,
    divisions: list[Folds],
    plan: Plan,
    recipe: Recipe,
) -> Blended:
    """The best mix of these models, by their out-of-fold predictions for a sample of the rows."""
    likelihood, networks = plan.likelihood, models["networks"][0]
    order = shuffles([derive(plan.seeds[0], "tested")], len(rows))[0]
    tested = order[: networks.affordable_rows(plan)]
    device, y = plan.runtime.device, likelihood.decode(rows.y[tested])
    folds = [division.fold_of(tested) for division in divisions]
    unseen = {
        name: recipe.unseen(
            model(seen.rows.x[tested].to(device)), folds if model is networks else folds[:1]
        )
        for name, (model, seen) in models.items()
    }
    fit = partial(recipe.mix, y=unseen["networks"].targets(y), rows=rows, likelihood=likelihood)
    mix = fit(list(unseen.values()))
    # A model that adds next to nothing is not worth storing and running.
    names = tuple(n for n, share in zip(models, mix.shares, strict=True) if share > _NEGLIGIBLE)
    parts = [unseen[name] for name in names]
    if len(names) < len(models):
        mix = fit(parts)
    kept = tuple(seen.around(model) for model, seen in map(models.__getitem__, names))
    return Blended(names, kept, mix, Scored(mix(parts), y))
