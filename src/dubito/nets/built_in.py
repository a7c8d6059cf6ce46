"""Built-in networks by name, sized to the data."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from dubito import choices
from dubito.core.architecture import Architecture
from dubito.core.expression import construct, parse, to_string
from dubito.core.input_spec import InputSpec
from dubito.errors import DubitoError, check_choice
from dubito.nets import MLP, ImageMLP, LeNet5, ResNet20, UNet
from dubito.nets.gates import ConvGate, MLPGate
from dubito.nets.precision import float32_layers
from dubito.storage.identity import checkpoint_tag

_FOR_TABLES: dict[str, Callable[..., nn.Module]] = {"mlp": MLP}
_FOR_IMAGES: dict[str, Callable[..., nn.Module]] = {
    "mlp": ImageMLP,
    "lenet5": LeNet5,
    "resnet20": ResNet20,
    "unet": UNet,
}

_GATES: dict[str, Callable[..., nn.Module]] = {"mlp-gate": MLPGate, "conv-gate": ConvGate}


@checkpoint_tag("BuiltIn")
@dataclass(frozen=True, eq=False)
class BuiltIn(Architecture, kind="built-in", holds_rows=False):
    """`net` is a string such as "mlp(hidden=[50])".

    `mean` and `scale` have a value for each channel of an image, or each column of a raw table.
    Images are standardised inside the network, so shifts and augmentation see plain pixels.
    """

    net: str
    shape: tuple[int, ...]
    outputs: int
    mean: Tensor | None = None
    scale: Tensor | None = None

    def create(self, seed: int) -> nn.Module:
        call, known = parse(self.net), _FOR_IMAGES if len(self.shape) == 3 else _FOR_TABLES
        known = known | _GATES
        if call.name in _FOR_IMAGES and call.name not in known:
            raise DubitoError(
                f"{call.name} takes images, but X is a table of {self.shape[0]} columns. "
                "Reshape X to (rows, channels, height, width), or use net='mlp'."
            )
        sized = {name: partial(net, self.shape, self.outputs) for name, net in known.items()}
        with float32_layers():
            module = construct(call, "network", sized)
        if self.mean is None or self.scale is None:
            return module
        spread = (-1, *[1] * (len(self.shape) - 1))
        scaling = Standardise(self.mean.view(spread), self.scale.view(spread))
        return nn.Sequential(OrderedDict(scaling=scaling, net=module))

    @property
    def prediction_dtype(self) -> torch.dtype | None:
        return torch.float64 if len(self.shape) == 1 else None

    keeps_row_axis = True


def check_name(net: str) -> None:
    """Refuse a string that names no network."""
    check_choice("network", parse(net).name, choices.NETWORKS)


def pick(net: str, spec: InputSpec, dense: bool = False) -> str:
    """The name in standard spelling, with "auto" replaced by a network that suits the rows."""
    if net != "auto" and (parse(net).name == "unet") != dense:
        raise DubitoError(
            f"{net} gives one answer for a row, and y has one for each pixel. Use net='unet'."
            if dense
            else "unet answers for each pixel, and y has one target a row. Give masks, or leave "
            "net out."
        )
    if net == "auto" and dense:
        return "unet"
    if net != "auto":
        return to_string(parse(net))
    if not spec.is_image or min(spec.shape[1:]) < 16:
        return "mlp"
    channels, *sides = spec.shape
    return "lenet5" if channels == 1 and max(sides) <= 32 else "resnet20"


@checkpoint_tag("_Standardise")
class Standardise(nn.Module):
    """Subtracts a mean and divides by a scale, neither of which is trained."""

    def __init__(self, mean: Tensor, scale: Tensor) -> None:
        super().__init__()
        # Frozen parameters, unlike buffers, are known to stay equal across members.
        self.mean = nn.Parameter(mean.float(), requires_grad=False)
        self.scale = nn.Parameter(scale.float(), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.scale
