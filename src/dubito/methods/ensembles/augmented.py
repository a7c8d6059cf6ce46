"""An ensemble with an augmentation for each member.

Members that train on differently changed inputs go wrong in different ways when the data shifts.
Member m sees a row as T_m(x) with probability `share`, and otherwise as it is, so that it stays
calibrated on clean rows.

Source: Stickland and Murray 2020 (https://arxiv.org/abs/2007.04206), for both ideas. The
augmentations here are simpler than theirs.
"""

from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.input_spec import ARRAYS
from dubito.core.method import Method, Trait
from dubito.core.plan import Augment, Plan
from dubito.data.transforms.named import Transform, as_listed
from dubito.errors import DubitoError, check_count, check_number
from dubito.methods.single import Single
from dubito.storage.identity import checkpoint_tag

# None of these turns or moves an image, so those shifts stay unseen.
_FOR_IMAGES = ("noise(0.5)", "erase", "zoom", "blur", "contrast")
_STRONGEST_NOISE = {"classification": 0.5, "regression": 0.1}


@dataclass(frozen=True)
class Augmented(Method):
    """An ensemble whose members each train with their own augmentation.

    Parameters
    ----------
    base : Method
        What each member is.
    members : int or None
        How many members there are; no fewer than the `augmentations`. None is one for each of
        several, and otherwise five.
    augmentations : list or None
        Members take these in turn. Each is a name such as "noise(0.2)", None for no change, or a
        function from a batch and a torch.Generator to a batch. With no list, images get noise,
        erase, zoom, blur and contrast, and other inputs get noise of rising strength.
    share : float
        The chance that a member sees a row augmented, and not as it is.

    Examples
    --------
    >>> print(Augmented(augmentations=[None, "flip", "noise(0.2)"]))
    augmented(augmentations=[none, flip, "noise(0.2)"])
    """

    base: Method = Single()
    members: int | None = None
    augmentations: tuple[Any, ...] | None = None
    share: float = 0.5

    name = "augmented"
    takes_several_targets = True
    base_traits = Trait.GIVES_NETWORKS
    supported_inputs = ARRAYS
    needs_pixels = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("share", self.share, 0, 1, "(]")
        if self.augmentations is not None:
            each = as_listed(self.augmentations)
            spelled = (a if a is None or callable(a) else str(Transform.named(a)) for a in each)
            object.__setattr__(self, "augmentations", tuple(spelled))
        if self.members is not None:
            least = len(self.augmentations or ()) or 1
            check_count("Every augmentation needs a member, so members", self.members, least)

    def resolve(self, plan: Plan, data: Data) -> "Augmented":
        chosen, members = self.augmentations, self.members or 5
        if chosen is None and data.inputs.is_image:
            chosen = tuple(n for n in _FOR_IMAGES if Transform.named(n).keeps(plan.likelihood))
            chosen = chosen[:members]
        elif chosen is None:
            step = _STRONGEST_NOISE[plan.likelihood.task] / members
            chosen = tuple(f"noise({step * (i + 1):.2g})" for i in range(members))
        return replace(self, base=self.base.resolve(plan, data), augmentations=chosen)

    def fit(self, plan: Plan, data: Data) -> Fitted:
        if plan.augments:
            raise DubitoError("augmented cannot go inside itself. List all of the augmentations.")
        each = [
            _RandomApply(
                Transform.named(a).suited_to(data.train, plan.likelihood) if type(a) is str else a,
                self.share,
            )
            for a in self.resolve(plan, data).augmentations or ()
        ]
        augments = tuple(islice(cycle(each), self.members or (len(each) if len(each) > 1 else 5)))
        return self.base.fit(
            replace(plan.spawn(len(augments)), augments=augments * len(plan.seeds)), data
        )


@checkpoint_tag("_Sometimes")
@dataclass(frozen=True)
class _RandomApply:
    augment: Augment | None
    share: float

    def __call__(self, x: Tensor, generator: torch.Generator) -> Tensor:
        if self.augment is None:
            return x
        shape = (len(x), *[1] * (x.ndim - 1))
        draws = torch.rand(shape, generator=generator, dtype=torch.float32, device=x.device)
        # A copy, because a user's function may write to its input.
        return torch.where(draws < self.share, self.augment(x.clone(), generator), x)
