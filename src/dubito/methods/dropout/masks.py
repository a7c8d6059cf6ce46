"""Adding dropout to a network, and fixing its masks for prediction."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from dubito.core.architecture import Architecture, Wrapper, weights_under
from dubito.core.seeds import generator
from dubito.engine.networks import Networks
from dubito.engine.runner import Read
from dubito.errors import DubitoError
from dubito.nets import LeNet5
from dubito.nets.anatomy import WEIGHTED, final_layers, trial_module
from dubito.storage.identity import checkpoint_tag

_LAYERS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
_ACTIVATIONS = (nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh)
_NORMS = nn.modules.batchnorm._BatchNorm
# For each function, how many trailing axes share one draw.
_CALLS = {F.dropout: 0, torch.dropout: 0, F.dropout1d: 1, F.dropout2d: 2, F.dropout3d: 3}


def with_dropout(
    base: Architecture, rate: float | None, read: Read, sample: Tensor
) -> Architecture:
    """The network with its own dropout, at `rate` if one is given, or else with dropout added."""
    with trial_module(base, sample) as module:
        calls, layers = _dropout_calls(module, sample), dict(module.named_modules())
    if calls and rate is None:
        return base
    if calls and rate is not None:
        if not any(isinstance(layer, _LAYERS) for layer in layers.values()):
            raise DubitoError(
                "The network calls dropout as a function, so it sets its own rate. Leave rate out."
            )
        return Dropped(base, rate, ())
    final = final_layers(base, read, sample)
    # Dropout before batch norm would spoil its statistics.
    normalised = any(isinstance(layer, _NORMS) for layer in layers.values())
    for kinds in (_ACTIVATIONS, _NORMS) if normalised else (WEIGHTED,):
        after = tuple(
            n for n, layer in layers.items() if isinstance(layer, kinds) and n not in final
        )
        if after:
            usual = 0.5 if any(isinstance(layer, LeNet5) for layer in layers.values()) else 0.1
            return Dropped(base, rate or usual, after)
    raise DubitoError(
        "The network has no dropout, and no hidden linear or convolutional layer to put it after. "
        "Add nn.Dropout where it belongs."
    )


@checkpoint_tag("Dropped")
@dataclass(frozen=True, eq=False)
class Dropped(Wrapper, kind="dropped", holds_rows=False):
    """Dropout after the named layers; with none named, the network's own at a new rate."""

    rate: float
    after: tuple[str, ...]

    def create(self, seed: int) -> nn.Module:
        module = self.base.build(seed)
        for name, layer in module.named_modules():
            if name in self.after:
                # A hook leaves the names of the weights, and the layer's attributes, as they were.
                layer.register_forward_hook(_Drop(self.rate))
            elif isinstance(layer, _LAYERS) and not self.after:
                layer.p = self.rate
        return module


@checkpoint_tag("DroppedInputs")
@dataclass(frozen=True, eq=False)
class DroppedInputs(Wrapper, kind="dropped-inputs", holds_rows=False):
    """Dropout on the network's inputs."""

    rate: float

    def create(self, seed: int) -> nn.Module:
        module = self.base.build(seed)
        module.register_forward_pre_hook(_Drop(self.rate))
        return module


@dataclass(frozen=True)
class _Drop:
    rate: float
    traceable = True

    def __call__(self, layer: nn.Module, inputs: Any, output: Tensor | None = None) -> Tensor:
        return F.dropout(inputs[0] if output is None else output, self.rate, layer.training)


def uniform_noise(x: Tensor, shared_axes: int, training: bool) -> Tensor | None:
    """Uniform draws for a layer's own noise: fresh in training, fixed in a pass, and else None.

    The last `shared_axes` of x share one draw.
    """
    if intercept := _INTERCEPT.get():
        return intercept.draw(x, None, shared_axes)
    shape = [*x.shape[: x.ndim - shared_axes], *[1] * shared_axes]
    return torch.rand(shape, dtype=x.dtype, device=x.device) if training else None


@dataclass(frozen=True, eq=False)
class Passes(Wrapper, kind="passes", holds_rows=False):
    """Each seed is one pass of a network: that network's seed times `count`, plus the pass."""

    count: int
    row_axes: tuple[tuple[int, ...], ...]
    """For each dropout call in turn, the axes of its input that grow with the batch."""

    beyond_networks = "the passes with dropout, so each network comes once"

    @classmethod
    def of(cls, base: Architecture, count: int, sample: Tensor) -> Passes:
        with trial_module(base, sample) as module:
            calls = [_dropout_calls(module, sample[[0] * rows]) for rows in (2, 3)]
        axes = [
            tuple(axis for axis, side in enumerate(two) if side != three[axis])
            for two, three in zip(*calls, strict=False)
        ]
        return cls(base, count, tuple(axes))

    @property
    def members_a_network(self) -> int:
        return self.count

    def over(self, networks: Networks) -> Networks:
        """Every pass of every member. They share the member's tensors."""
        named = [{f"net.{name}": t for name, t in weights.items()} for weights in networks.weights]
        passes = range(self.count)
        return replace(
            networks,
            architecture=self,
            seeds=tuple(seed * self.count + number for seed in networks.seeds for number in passes),
            weights=tuple(weights for weights in named for _ in passes),
        )

    def create(self, seed: int) -> nn.Module:
        return _Pass(self.base.build(seed // self.count), _Masks(seed, self.row_axes))

    def unwrapped(self, weights: Mapping[str, Tensor]) -> tuple[Architecture, dict[str, Tensor]]:
        return self.base, weights_under("net.", weights)


def with_passes(networks: Networks, count: int, sample: Tensor) -> Networks:
    """With none, the networks predict as they would anywhere else, with dropout off."""
    return Passes.of(networks.architecture, count, sample).over(networks) if count else networks


class _Masks:
    """One pass's masks, drawn when first needed."""

    def __init__(self, seed: int, row_axes: tuple[tuple[int, ...], ...]) -> None:
        self.seed, self.row_axes = seed, row_axes
        self.drawn: dict[int, tuple[tuple[object, ...], Tensor]] = {}

    def draw(self, call: int, x: Tensor, rate: float | None, shared_axes: int) -> Tensor:
        """A scaled mask for x at this rate; with no rate, the uniform draws themselves."""
        rows = self.row_axes[call] if call < len(self.row_axes) else (0,)
        kept = range(max(x.ndim - shared_axes, min(x.ndim, 2)))
        shape = [n if axis in kept and axis not in rows else 1 for axis, n in enumerate(x.shape)]
        key = (shape, rate, x.dtype, x.device)
        if self.drawn.get(call, [None])[0] != key:
            # Out of sight of a trace, which then takes the mask for a constant.
            with torch._C.DisableTorchFunction():
                rng = generator(self.seed, "mask", call)
                draws = torch.rand(shape, generator=rng, dtype=torch.float32)
                mask = draws if rate is None else (draws >= rate).float() / (1 - rate)
                self.drawn[call] = key, mask.to(x)
        return self.drawn[call][1]


class _Pass(nn.Module):
    def __init__(self, net: nn.Module, masks: _Masks) -> None:
        super().__init__()
        # Frozen weights are shared among the passes, not copied.
        self.net, self.masks = net.requires_grad_(False), masks

    def forward(self, x: Tensor) -> Any:
        with _Intercept(self.masks.draw):
            return self.net(x)


class _Intercept(TorchFunctionMode):
    """Takes each dropout call's mask from `masks`, whether a layer or the forward made the call."""

    def __init__(self, masks: Callable[[int, Tensor, float | None, int], Tensor]) -> None:
        super().__init__()
        self.masks, self.calls = masks, 0

    def __enter__(self) -> Any:
        self.token = _INTERCEPT.set(self)
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        _INTERCEPT.reset(self.token)
        super().__exit__(*exception)

    def draw(self, x: Tensor, rate: float | None, shared_axes: int) -> Tensor:
        self.calls += 1
        return self.masks(self.calls - 1, x, rate, shared_axes)

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _CALLS and 0 < (rate := args[1] if len(args) > 1 else kwargs["p"]) < 1:
            dropped = args[0] * self.draw(args[0], rate, _CALLS[func])
            return args[0].copy_(dropped) if kwargs.get("inplace") else dropped
        return func(*args, **kwargs)


_INTERCEPT: ContextVar[_Intercept | None] = ContextVar("intercept", default=None)


def _dropout_calls(module: nn.Module, x: Tensor) -> list[torch.Size]:
    shapes = []

    def note(call: int, x: Tensor, rate: float | None, shared_axes: int) -> Tensor:
        shapes.append(x.shape)
        return x.new_full((), 0.5)

    with _Intercept(note):
        module(x.clone())
    return shapes
