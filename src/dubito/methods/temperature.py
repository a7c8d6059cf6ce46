"""Temperature scaling.

One number T > 0 minimises the negative log likelihood of rows that were not trained on. For
classes it divides the pooled prediction's log probabilities; for numbers it multiplies the pooled
variance. Either way the answers stay as they were.

Sources: Guo et al. 2017 (https://arxiv.org/abs/1706.04599); Rahaman and Thiery 2021 for pooling
first; Levi et al. 2022 for variances.
"""

from dataclasses import dataclass, replace

from dubito.core.data import Data
from dubito.core.fitted import Fitted, Tempered
from dubito.core.method import Method, Trait
from dubito.core.plan import Plan
from dubito.methods.single import Single
from dubito.uncertainty.calibration.temperature import best_temperature


@dataclass(frozen=True)
class Temperature(Method):
    """The `base` method, with its confidence rescaled on held-out rows.

    Parameters
    ----------
    base : Method
        The method to calibrate.

    Examples
    --------
    >>> from dubito.methods import Ensemble
    >>> print(Temperature(Ensemble()))
    temperature(ensemble)
    """

    base: Method = Single()

    name = "temperature"
    takes_several_targets = True
    traits = Trait.CHOOSES
    base_traits = Trait.CROSS_FITS | Trait.POST_HOC

    def fit(self, plan: Plan, data: Data) -> Fitted:
        if not self.base.resolve(plan, data).cross_fits:
            data.validation_for(self.name)
        fitted = self.base.fit(plan, data)
        held_out = fitted.held_out(plan, data)
        assert held_out is not None
        return Tempered(fitted, best_temperature(held_out))

    def refit(self, first: Fitted, plan: Plan, data: Data) -> Fitted:
        assert isinstance(first, Tempered)
        return replace(first, base=self.base.resolve(plan, data).refit(first.base, plan, data))
