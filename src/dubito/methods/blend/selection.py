"""Which of a blend's families earn the cost of storing and running them."""

from collections.abc import Callable

import numpy as np

from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.scored import Scored
from dubito.methods.blend.mix import LEAST_SHARE, Mix

_NEGLIGIBLE, _SURELY_WORTH = 0.02, 0.2
_LEAST_GAIN = 0.003
# With fewer rows every family is cheap, and a gain so small cannot be measured.
_FEWEST_ROWS = 2000
_CHEAP = ("networks", "linear", "heads")


def needs_every_network(mix: Mix, tested: Scored) -> bool:
    """Whether the networks' share is far enough above its floor to pay for every division's."""
    return len(tested.y) <= _FEWEST_ROWS or mix.shares[0] > LEAST_SHARE + _SURELY_WORTH / 2


def worthwhile(
    parts: dict[str, Distribution], fit: Callable[[list[Distribution]], Mix], tested: Scored
) -> tuple[tuple[str, ...], Mix]:
    """The families to keep, and their mix. `parts` are their predictions for the `tested` rows.

    The costly ones go, smallest share first, while the NLL stays within `_LEAST_GAIN` of the best.
    """

    def mixed(names: list[str]) -> tuple[Mix, float]:
        mix = fit(each := [parts[name] for name in names])
        logs = mix(each).log_prob(tested.targets).numpy()
        return mix, -float(np.average(logs, weights=tested.weight))

    mix, best = mixed(list(parts))
    shares = dict(zip(parts, mix.shares, strict=True))
    names = [name for name in parts if shares[name] > _NEGLIGIBLE]

    doubtful = [name for name in names if name not in _CHEAP and shares[name] < _SURELY_WORTH]
    for name in sorted(doubtful, key=shares.__getitem__) if len(tested.y) > _FEWEST_ROWS else ():
        without, nll = mixed(fewer := [other for other in names if other != name])
        if nll < best + _LEAST_GAIN:
            names, mix = fewer, without
    if len(names) < len(mix.shares):
        mix, _ = mixed(names)
    return tuple(names), mix
