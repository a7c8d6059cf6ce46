"""Several targets, for a method that takes one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method, is_plugin
from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.core.splits import Splitter
from dubito.core.tensor_batch import InputBatch
from dubito.data.streamed import IteratedRows
from dubito.errors import DubitoError
from dubito.nets.built_in import BuiltIn
from dubito.nets.pretrained import Pretrained
from dubito.storage.records import walk
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.several import Several

# With more, the default for a table is one ensemble, since a blend for each would take too long.
_MOST_BLENDS = 20


def one_by_one(method: Method, plan: Plan, data: Data) -> list[tuple[Plan, Data]]:
    """A fit for each target, or nothing if one fit serves."""
    if not (parts := plan.likelihood.each_target):
        return []
    net = plan.architecture
    resizable = isinstance(net, BuiltIn | Pretrained) and not isinstance(data.train, IteratedRows)
    resizable = resizable and not plan.own_loss
    if method.is_automatic and not (resizable and _affordable(len(parts), data)):
        return []
    fits = list(_fits(plan, data)) if resizable else []
    resolved = method.resolve(*fits[0]) if fits else method
    apart = [each for each in walk(resolved, Method) if not each.takes_several_targets]
    # A plug-in may well take them all, as one that only calls another method does.
    unable = [each for each in apart if not is_plugin(each)]
    if unable and not fits:
        raise DubitoError(
            f"{getattr(unable[0], 'name', unable[0])} takes one target at a time, which needs a "
            "built-in network and loss, and rows that can be indexed. Use method='ensemble', or "
            "fit a model for each target."
        )
    return fits if apart else []


def _affordable(targets: int, data: Data) -> bool:
    spec = data.inputs
    return targets <= _MOST_BLENDS or spec.shape == (spec.embedded,)


def _fits(plan: Plan, data: Data) -> Iterator[tuple[Plan, Data]]:
    for place, likelihood in enumerate(plan.likelihood.each_target.values()):
        net = replace(cast(BuiltIn, plan.architecture), outputs=likelihood.width)
        own: dict[str, Any] = {
            name: replace(cast(Any, rows), y=rows.y[:, place].contiguous())
            for name, rows in vars(data).items()
            if isinstance(rows, Rows)
        }
        yield (
            replace(plan, architecture=net, likelihood=likelihood),
            replace(data, splitter=Splitter(likelihood.strata), **own),
        )


@dataclass(frozen=True, eq=False, repr=False)
class EachTarget(Fitted, kind="each-target", holds_rows=False):
    """A model for each target."""

    parts: tuple[Fitted, ...]
    likelihood: Several

    beyond_networks = "the joining of targets, since each target has modules of its own, in turn"

    @property
    def members(self) -> int:
        return max(part.members for part in self.parts)

    @property
    def passes(self) -> int:
        return sum(part.passes for part in self.parts)

    def forward(self, x: InputBatch) -> Distribution:
        return self.likelihood.joined([part(x) for part in self.parts])

    def of_target(self, place: int) -> Fitted:
        return self.parts[place]

    def details(self) -> dict[str, Any]:
        each = dict(zip(self.likelihood.names, (p.details() for p in self.parts), strict=True))
        names = dict.fromkeys(name for found in each.values() for name in found)
        return {name: {target: found.get(name) for target, found in each.items()} for name in names}
