"""The interface of a blend's learners, each of which fits one family of models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from dubito.core.fitted import Fitted
from dubito.core.plan import Plan
from dubito.core.splits import Folds
from dubito.core.trial import Trial
from dubito.engine.networks import Networks
from dubito.methods.blend.recipes import Recipe
from dubito.methods.blend.selection import Screen
from dubito.methods.blend.summaries import Summary


@dataclass(frozen=True, eq=False)
class Family:
    """Like models, one for each fold."""

    on_folds: Fitted
    sees: Summary
    on_all_rows: Callable[[], Fitted]
    """Fits it again."""
    alone: bool = False
    """Whether that one model always stands for the folds', which would cost too much to run."""

    def final(self, in_time: bool) -> Fitted:
        """What predicts new rows. In time, no fold's model has seen the newest, so none does."""
        return self.sees.around(self.on_all_rows() if in_time or self.alone else self.on_folds)

    def of_first(self, count: int) -> Family:
        """The family with only so many of its networks."""

        def few(networks: Fitted) -> Fitted:
            return cast(Networks, networks).first(count)

        return Family(few(self.on_folds), self.sees, lambda: few(self.on_all_rows()))


class Task(NamedTuple):
    """What every learner of one blend is given."""

    plan: Plan
    recipe: Recipe
    summary: Summary
    """The rows, with a few scores in place of any backbone's features."""
    whole: Summary
    """The rows as they are."""
    divisions: list[Folds]

    @property
    def folds(self) -> Folds:
        """The first division. Only the networks use the others."""
        return self.divisions[0]

    @property
    def has_features(self) -> bool:
        return self.summary is not self.whole


class Learner(ABC):
    """One kind of model. A new kind is a subclass, and an entry in `families.LEARNERS`."""

    sees_features: bool = False
    """Whether it takes a backbone's features themselves, and so is of no use without any."""

    @abstractmethod
    def fit(self, task: Task, screen: Screen | None) -> Family | None:
        """A model for each fold; or None, if it does not suit the rows or pass the `screen`."""

    @abstractmethod
    def rehearse(
        self, trials: Sequence[Trial], plan: Plan, recipe: Recipe, blended: Fitted
    ) -> list[Fitted]:
        """A cheap model for each trial, like its own in the `blended` one."""
