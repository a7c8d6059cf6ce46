"""A cross-fitted blend of networks, trees and a linear model, for tables.

Each member stops on a fold that it does not train on, so every row trains most members and has
predictions from the others. Those out-of-fold predictions set each family's share and calibrate
it, and then give the conformal scores: p(y | x) = Σ_f share_f · p_f(y | x).

Sources: Wolpert 1992 (https://doi.org/10.1016/S0893-6080%2805%2980023-1) for stacking; Krogh and
Vedelsby 1995 for folds within an ensemble.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import Tensor

from dubito.core.callbacks import stage
from dubito.core.data import Data
from dubito.core.fitted import Fitted, FittedWrapper, Pool, Run
from dubito.core.input_spec import InputKind
from dubito.core.method import Method, Trait, check_supported
from dubito.core.plan import Plan
from dubito.core.rows import TensorRows
from dubito.core.splits import Folds
from dubito.core.trial import Trial
from dubito.errors import DubitoError, check_choice, check_count, check_flag, check_number
from dubito.methods.blend.families import BOOSTING, NETWORKS, OTHERS, fit_families
from dubito.methods.blend.horizon import as_seen, held_at_newest
from dubito.methods.blend.learner import Family
from dubito.methods.blend.mix import Mix
from dubito.methods.blend.out_of_fold import (
    by_own_fold,
    check_cross_fitting,
    divisions_of,
    every_row,
    out_of_fold,
)
from dubito.methods.blend.recipes import Recipe, recipe_for
from dubito.methods.blend.rehearsal import families_for
from dubito.methods.blend.selection import needs_every_network, worthwhile
from dubito.methods.blend.teaching import student_of
from dubito.storage.records import UNSTORED, walk
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.likelihoods.limited import LimitedLikelihood
from dubito.uncertainty.scored import Scored


@dataclass(frozen=True)
class Blend(Method):
    """For tables: networks, trees and other models, mixed and calibrated out of fold.

    The models see a backbone's features as a few scores, while `heads` and a second forest see them
    all.

    Parameters
    ----------
    folds : int
        How many folds the rows are divided into; at least 2.
    repeats : int
        How many times the rows are divided. Each fold of each division has a network.
    others : list of str
        The models beside the networks, from "forest", "gradient-boosting", "linear" and, for
        regression, "gaussian-process". Each is fitted for every fold of the first division.
    effort : float
        The share of the usual steps that the networks take. Fewer steps have larger batches.
    student : bool
        Whether one small network learns from the blend, and is kept in its place.

    Examples
    --------
    >>> print(Blend(repeats=1, others=("linear",)))
    blend(repeats=1, others=[linear])
    """

    folds: int = 5
    repeats: int = 4
    others: tuple[str, ...] = OTHERS
    effort: float = 1.0
    student: bool = False

    name = "blend"
    takes_dense_targets = False
    supported_likelihoods = (Categorical, Gaussian, LimitedLikelihood)
    traits = Trait.CROSS_FITS
    supported_inputs = frozenset({InputKind.TABLE})

    def __post_init__(self) -> None:
        check_count("folds", self.folds, 2)
        check_count("repeats", self.repeats)
        check_number("effort", self.effort, 0.01, 100, "[]")
        check_flag("student", self.student)
        others = self.others if isinstance(self.others, tuple | list) else (self.others,)
        # Stored models and study folders spell it so.
        others = tuple(BOOSTING if name == "boosting" else name for name in others)
        for name in others:
            check_choice("model in others", name, OTHERS)
        object.__setattr__(self, "others", tuple(dict.fromkeys(others)))

    @property
    def trains_only_networks(self) -> bool:
        return not self.others

    def fit(self, plan: Plan, data: Data) -> Fitted:
        self._check(plan, data)
        rows, recipe = every_row(data), recipe_for(plan.likelihood, self.effort, self.student)
        check_cross_fitting(self.name, self.folds, plan, len(rows))
        divisions = divisions_of(data, rows, self.folds, plan.spawn(self.repeats).seeds)
        families = fit_families(self.others, rows, divisions, plan, data.splitter, recipe)
        blended = _blended(families, rows, divisions, plan, recipe)
        fitted: Fitted = blended
        if self.student:
            # The user's own validation rows must stay new to the student too.
            known = rows.take(divisions[0].kept[0]) if divisions[0].are_one else rows
            with stage(plan.runtime.callbacks, "teaching the student"):
                fitted = Taught.by(blended, known, plan)
        return held_at_newest(recipe.finish(fitted, rows, plan), rows)

    def refit(self, first: Fitted, plan: Plan, data: Data) -> Fitted:
        return super().refit(first, plan, data) if data.reserved else first

    def rehearse(self, fitted: Fitted, plan: Plan, trials: Sequence[Trial]) -> list[Distribution]:
        found = []
        taught = next(walk(fitted, Taught), None)
        blended = (taught and taught.teacher) or next(walk(fitted, Blended))
        recipe = recipe_for(plan.likelihood, self.effort, self.student)
        each = families_for(trials, blended.names, blended, plan, recipe)
        for trial, parts in zip(trials, each, strict=True):
            model = held_at_newest(replace(blended, parts=parts), trial.rows)
            found.append(model.scored(trial.tested, plan).distribution)
        return found

    def _check(self, plan: Plan, data: Data) -> None:
        check_supported(self, plan, data)
        if self.student and data.inputs.embedded:
            raise DubitoError(
                "A blend's student learns from made-up rows, and texts and images cannot be made "
                "up. Leave student out."
            )


@dataclass(frozen=True, eq=False, repr=False)
class Blended(Fitted, kind="blended", holds_rows=False):
    """Unlike models, by name, and how to mix them."""

    names: tuple[str, ...]
    parts: tuple[Fitted, ...]
    mix: Mix
    unseen: Scored | None = field(default=None, metadata=UNSTORED)
    """The out-of-fold predictions."""

    beyond_networks = "the blend's weights"

    @property
    def members(self) -> int:
        return sum(part.members for part in self.parts) + self.mix.added_members

    def forward(self, x: Tensor) -> Distribution:
        return self.mix([part(x) for part in self.parts])

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return self.unseen

    def after_the_fit(self) -> Fitted:
        """Predicting the held-out rows `again` takes every fold's models."""
        return replace(self, unseen=self.unseen and self.unseen._replace(again=None))

    def details(self) -> dict[str, Any]:
        return {"shares": dict(zip(self.names, self.mix.shares, strict=True))}


@dataclass(frozen=True, eq=False, repr=False)
class Taught(FittedWrapper, kind="taught", holds_rows=False):
    """A blend's student, with what a user may read of the blend."""

    notes: dict[str, Any]
    teacher_runs: tuple[Run, ...]
    teacher: Blended | None = field(default=None, metadata=UNSTORED)
    """Until the fit is over."""

    @classmethod
    def by(cls, teacher: Blended, rows: TensorRows, plan: Plan) -> "Taught":
        assert teacher.unseen is not None
        student, unseen = student_of(teacher, rows, teacher.unseen, plan)
        return cls(student, teacher.details(), (*teacher.runs(),), replace(teacher, unseen=unseen))

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return self.teacher.unseen if self.teacher else None

    def after_the_fit(self) -> Fitted:
        return replace(self, teacher=None)

    def details(self) -> dict[str, Any]:
        return self.notes


def _blended(
    families: dict[str, Family],
    rows: TensorRows,
    divisions: list[Folds],
    plan: Plan,
    recipe: Recipe,
) -> Blended:
    """The best mix, by the out-of-fold predictions for a sample of the rows."""
    likelihood, networks = plan.likelihood, families[NETWORKS]
    positions = divisions[0].tested(plan.seeds[0])[: networks.on_folds.affordable_rows(plan)]

    def unseen(name: str, some: Tensor, x: Tensor) -> Distribution:
        """For the rows at these positions with the features `x`, by models that held them out."""
        family, used = families[name], divisions if name == NETWORKS else divisions[:1]
        x = as_seen(family.sees.seen(some, x, rows.x[some]), rows, divisions[0], some)
        folds = divisions[0].fold_of(some)
        if isinstance(family.on_folds, Pool) and not divisions[0].are_one:
            return by_own_fold(family.on_folds, x, folds)
        every = family.on_folds(x.to(plan.runtime.device))
        return recipe.unseen(out_of_fold(every, used, some), every, folds)

    parts = {name: unseen(name, positions, rows.x[positions]) for name in families}
    tested = rows.take(positions).scored_by(parts[NETWORKS], likelihood)
    fit = partial(recipe.mix, tested=tested, rows=rows, likelihood=likelihood)
    names, mix = worthwhile(parts, fit)
    final = [families[name] for name in names]
    if not needs_every_network(mix, tested):
        final[0] = networks.of_first(len(divisions[0].held))
    kept = tuple(family.final(rows.info.time is not None) for family in final)
    tested = tested._replace(
        distribution=mix([parts[name] for name in names]),
        again=lambda some, x: mix([unseen(name, positions[some], x) for name in names]),
    )
    return Blended(names, kept, mix, tested)
