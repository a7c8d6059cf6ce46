"""How many rows may be answered if their error must stay under a limit.

This is Learn then Test (Angelopoulos et al. 2021). Each candidate answers the surest rows up to
some place, and gets an exact binomial test. Candidates are tested in order until one fails. An
early mistake would end that at once, so the chance of a false promise is shared among a few
starting points, and what a test did not use goes on to the next (Wiens 2003).
"""

import math
from typing import NamedTuple

import numpy as np
import scipy

from dubito.errors import DubitoError
from dubito.uncertainty.calibration.outcomes import Outcomes
from dubito.uncertainty.distribution import ROUNDING

# How many mistakes the candidate at each starting point may have.
_STARTS = (0, 2, 8, 32, 128)


class Limit(NamedTuple):
    expected_error: float
    """A row is answered if its own is no higher."""
    warning: str | None = None


def limit_for(outcomes: Outcomes, max_error: float, confidence: float) -> Limit:
    """The most lenient limit that the calibration rows bear out."""
    risk, worth = 1 - confidence, math.floor(outcomes.worth)
    counting = ", allowing for groups and weights" * (worth < len(outcomes.weights))
    if (fewest := math.ceil(math.log(risk) / math.log1p(-max(max_error, 1e-300)))) > worth:
        raise DubitoError(
            f"max_error={max_error:g} at a confidence of {confidence:g} needs at least "
            f"{fewest:,.7g} calibration rows, and this model has {worth:,}{counting}. Calibrate "
            "it on more labelled rows that it did not train on, or raise max_error."
        )
    expected, weights = outcomes.expected.numpy(), outcomes.weights.numpy()
    answered = weights.cumsum().round(6)
    mistakes = (weights * outcomes.errors.numpy()).cumsum().round(6)
    # Rows that tie are answered together, whatever rounding makes of them.
    limits = expected * (1 + ROUNDING)
    ends = expected.searchsorted(limits, "right") - 1
    if passed := _passing(np.floor(answered[ends]), np.ceil(mistakes[ends]), max_error, risk):
        return Limit(math.inf if ends[passed[-1]] == len(ends) - 1 else float(limits[passed[-1]]))
    enough = ends[answered[ends] >= fewest]
    best = enough[(mistakes / answered)[enough].argmin()]
    rate = mistakes[best] / answered[best]
    if rate > 2 * max_error:
        raise DubitoError(
            f"max_error={max_error:g} is out of this model's reach: even its surest calibration "
            f"rows are wrong {rate:.1%} of the time. Raise max_error, or improve the model."
        )
    return Limit(
        -math.inf,
        f"Every row is deferred, since {worth:,} calibration rows are too few to show that any "
        f"err under {max_error:g}. At best the surest {answered[best]:,.0f} erred {rate:.1%} of "
        "the time, which may be luck. Calibrate on more labelled rows, or raise max_error.",
    )


def _passing(rows: np.ndarray, mistakes: np.ndarray, max_error: float, risk: float) -> list[int]:
    """The places of the candidates that pass, given the counts up to each place."""
    total = rows[-1]
    count = max(sum(_rows_needed(m, max_error, risk / len(_STARTS)) <= total for m in _STARTS), 1)
    # One candidate for each number of mistakes: the fewest rows that could excuse it.
    sizes = _rows_needed(np.arange(math.ceil(max_error * total) + 1), max_error, risk / count)
    places = [*rows.searchsorted(sizes[sizes <= total]), len(rows) - 1]
    p_values = scipy.stats.binom.cdf(mistakes[places], rows[places], max_error)
    passed, level = [], 0.0
    for step, (place, p) in enumerate(zip(places, p_values, strict=True)):
        level += risk / count * (step in _STARTS[:count])
        if level and p <= level:
            passed.append(place)
        else:
            level = 0.0
    return passed


def _rows_needed(mistakes: int | np.ndarray, max_error: float, risk: float) -> np.ndarray:
    """The fewest rows among which so few mistakes would be that unlikely at `max_error`."""
    right = scipy.stats.nbinom.isf(risk, mistakes + 1, max_error)
    return np.asarray(right + mistakes + 1).astype(np.int64)
