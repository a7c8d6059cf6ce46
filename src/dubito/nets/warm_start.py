"""Networks that begin where a trained dubito model ended."""

from dataclasses import dataclass, field, replace

from torch import Tensor, nn

from dubito.core.architecture import Wrapper
from dubito.core.fitted import Fitted, FittedWrapper
from dubito.core.seeds import member_seed
from dubito.engine.networks import Networks
from dubito.engine.runner import set_tensors
from dubito.errors import DubitoError
from dubito.storage.archive import digest
from dubito.storage.identity import checkpoint_tag
from dubito.storage.records import UNSTORED


@checkpoint_tag("Started")
@dataclass(frozen=True, eq=False)
class WarmStart(Wrapper, kind="started", holds_rows=False):
    """Each of the model's seeds starts from that member, and any other seed from one of them."""

    start: str
    """A hash of the weights, for a checkpoint to know them by."""
    weights: dict[int, dict[str, Tensor]] = field(default_factory=dict, metadata=UNSTORED)

    is_trained = True

    @property
    def may_share_frozen(self) -> bool:
        return self.base.may_share_frozen

    def spawned_from(self, seed: int) -> "WarmStart":
        """The same, for the members that a plan with that one seed spawns. Each takes the next."""
        members = enumerate(self.weights.values())
        return replace(
            self, weights={member_seed(seed, index): weights for index, weights in members}
        )

    def create(self, seed: int) -> nn.Module:
        module, members = self.base.build(seed), list(self.weights.values())
        if members:
            set_tensors(module, self.weights.get(seed, members[seed % len(members)]))
        return module


def warm_start(fitted: Fitted, method: str) -> WarmStart:
    """The architecture that goes on from a model, whose `method` is for the message."""
    while isinstance(fitted, FittedWrapper):
        fitted = fitted.base
    if not isinstance(fitted, Networks) or not fitted.trained_names:
        raise DubitoError(
            f"Training can go on from plain networks, which {method} does not give. "
            "Start from a model of method='single' or 'ensemble', or from your own module."
        )
    start = digest(tensor for member in fitted.weights for tensor in member.values())
    return WarmStart(
        fitted.architecture, start, dict(zip(fitted.seeds, fitted.weights, strict=True))
    )
