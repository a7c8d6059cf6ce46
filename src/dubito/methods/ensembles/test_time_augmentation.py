"""Test-time augmentation.

One network predicts several changed views of an input, and each view counts as a member:
p(y | x) = 1/V · Σ_v p(y | T_v(x)). Their spread shows how much the answer hangs on details that
should not matter. It is reported as epistemic, though it says more about the input than the model.

Source: Ayhan and Berens 2018 (https://openreview.net/forum?id=rJZz-knjz), who draw new views for
every input. Here a view is one draw for all rows, fixed by the seed, so a row's prediction never
depends on its batch.
"""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted, FittedWrapper
from dubito.core.method import Method
from dubito.core.plan import Plan
from dubito.core.seeds import generator
from dubito.data.transforms.augment import NAMED, Compose
from dubito.data.transforms.named import Transform, as_listed
from dubito.errors import check_count, check_flag
from dubito.methods.single import Single
from dubito.uncertainty.distribution import Distribution, join_members

# None of these turns or moves an image, so those shifts stay unseen.
_FOR_IMAGES = ("zoom", "contrast", "noise")
_FOR_OTHERS = {"classification": ("noise(0.1)",), "regression": ("noise(0.05)",)}


@dataclass(frozen=True)
class TestTimeAugmentation(Method):
    """One network, with augmented `views` of each input as members.

    Parameters
    ----------
    base : Method
        The model that sees the views.
    augmentations : list of str or None
        Names such as "flip" or "noise(0.2)". A view applies all of them in turn. None is the
        estimator's `augment` if that is a name; otherwise zoom, contrast and noise for images, and
        noise for other inputs.
    views : int
        How many views there are; at least 2. The first is the input itself.
    train : bool
        Whether the network also trains on the augmentations.

    Examples
    --------
    >>> print(TestTimeAugmentation(augmentations=["crop", "flip"], views=8))
    test-time-augmentation(augmentations=[crop, flip], views=8)
    """

    base: Method = Single()
    augmentations: tuple[str, ...] | None = None
    views: int = 16
    train: bool = True

    name = "test-time-augmentation"
    takes_several_targets = True
    __test__ = False  # Or pytest would take it for a class of tests.
    needs_pixels = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("views", self.views, 2)
        check_flag("train", self.train)
        if self.augmentations is not None:
            spelled = (str(Transform.named(each)) for each in as_listed(self.augmentations))
            object.__setattr__(self, "augmentations", tuple(spelled))

    def resolve(self, plan: Plan, data: Data) -> "TestTimeAugmentation":
        usual = _FOR_IMAGES if data.inputs.is_image else _FOR_OTHERS[plan.likelihood.task]
        harmless = tuple(name for name in usual if Transform.named(name).keeps(plan.likelihood))
        in_use = tuple(name for name, augment in NAMED.items() if augment is plan.augment)
        chosen = self.augmentations or in_use or harmless
        return replace(self, base=self.base.resolve(plan, data), augmentations=chosen)

    def fit(self, plan: Plan, data: Data) -> Fitted:
        names = self.resolve(plan, data).augmentations or ()
        transforms = tuple(
            Transform.named(name).suited_to(data.train, plan.likelihood) for name in names
        )
        new: list[Any] = [t for t in transforms if NAMED.get(t.name, t) is not plan.augment]
        if self.train and new:
            plan = replace(plan, augment=Compose((*new, plan.augment)))
        # The views are scored on the validation rows, so the base must not train on those.
        fitted = self.base.fit(plan, replace(data, reserved=True))
        return AugmentedViews(fitted, transforms, self.views, plan.seeds[0])


@dataclass(frozen=True, eq=False, repr=False)
class AugmentedViews(FittedWrapper, kind="viewed", holds_rows=False):
    """Every member of a model, on every view."""

    transforms: tuple[Transform, ...]
    views: int
    seed: int

    beyond_networks = "the average over augmented views"

    @property
    def members(self) -> int:
        return self.views * self.base.members

    @property
    def passes(self) -> int:
        return self.views * self.base.passes

    gated = False

    def view(self, x: Tensor, number: int) -> Tensor:
        """The inputs in one view. It is drawn on the CPU, to be the same on every device."""
        rng = generator(self.seed, "view", number)
        for transform in self.transforms if number else ():
            x = transform(x, rng, alike=True)
        return x

    def forward(self, x: Tensor) -> Distribution:
        return join_members([self.base(self.view(x, number)) for number in range(self.views)])
