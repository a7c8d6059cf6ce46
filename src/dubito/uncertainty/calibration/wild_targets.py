"""Labels that would wreck a calibration, such as a code for "unknown"."""

import numpy as np

from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.wild import stray_values
from dubito.uncertainty.scored import Scored

_WILD_DEVIATIONS = 10


def wild_targets(likelihood: Likelihood, scored: Scored) -> np.ndarray:
    """Flags the targets that are nothing like the others, nor like their predictions."""
    wild = np.zeros(len(scored.y), bool)
    likelihoods = likelihood.each_target.values() or [likelihood]
    for each, own in zip(likelihoods, scored.each_target(), strict=True):
        if (far := each.wild(own.y)).any():
            y = own.y.astype(float)
            # The prediction comes half of the way to an explained target, or allows for it.
            allowed = _WILD_DEVIATIONS**2 * own.expected_errors()
            explained = own.errors() < np.maximum(((y - np.median(y)) / 2) ** 2, allowed)
            wild |= stray_values(y, far) & ~explained
    return wild
