"""Stand-in shifts that change an image's colours and light, and leave its shapes alone."""

import math

import torch
from torch import Generator, Tensor

from dubito.data.transforms.stand_ins.draws import normal, places, severities, uniform, within
from dubito.storage.identity import checkpoint_tag


@checkpoint_tag("tones")
def tones(x: Tensor, rng: Generator) -> Tensor:
    """Another tone curve, contrast and brightness, a little different for each channel."""
    low, high = x.aminmax()
    unit, severity = (x - low) / (high - low + 1e-12), severities(x, rng)
    draws = normal(x, rng, 4, 1, 1).unsqueeze(2) + 0.3 * normal(x, rng, 4, x.shape[1], 1, 1)
    bend, wave, contrast, brightness = (draws * severity.unsqueeze(1)).unbind(1)
    unit = unit + 0.2 * bend * (math.pi * unit).sin() + 0.1 * wave * (math.tau * unit).sin()
    mean = unit.mean((2, 3), keepdim=True)
    unit = mean + (unit - mean) * (0.7 * contrast - 0.3 * severity).exp() + 0.15 * brightness
    return low + unit.clamp(0, 1) * (high - low)


@checkpoint_tag("lighting")
def lighting(x: Tensor, rng: Generator) -> Tensor:
    """Another saturation, contrast, brightness and gamma. Unlike `tones`, it keeps the hues."""
    low, high = x.aminmax()
    saturation, contrast, brightness, gamma = (2 * uniform(x, rng, 4, 1, 1, 1) - 1).unbind(1)
    unit = (x - low) / (high - low + 1e-12)
    unit = torch.lerp(unit.mean(1, keepdim=True), unit, 1 + 0.9 * saturation)
    unit = torch.lerp(unit.mean((1, 2, 3), keepdim=True), unit, (0.9 * contrast - 0.5).exp())
    return low + (unit + 0.2 * brightness).clamp(0, 1) ** (0.4 * gamma).exp() * (high - low)


@checkpoint_tag("hues")
def hues(x: Tensor, rng: Generator) -> Tensor:
    """Each channel takes in some of the others, and the whole stays about as bright."""
    channels, low = x.shape[1], x.amin()
    mixing = 0.4 * severities(x, rng)[:, 0] * normal(x, rng, channels, channels)
    mixing = mixing + torch.eye(channels, device=x.device, dtype=x.dtype)
    mixing = mixing / (mixing.sum((1, 2), keepdim=True) / channels).clamp(min=0.5)
    return within(low + (mixing @ (x - low).flatten(2)).view_as(x), x)


@checkpoint_tag("curves")
def curves(x: Tensor, rng: Generator) -> Tensor:
    """A tone curve with a ripple: one bend, or steps, or folds that turn bright to dark."""
    low, high = x.aminmax()
    unit, (bends, phase) = (x - low) / (high - low + 1e-12), uniform(x, rng, 2, 1, 1, 1).unbind(1)
    frequency = 1.5 * 20**bends
    height = (3 * severities(x, rng) / frequency).clamp(max=0.6)
    unit = unit + height * (frequency * unit + math.tau * phase).sin()
    return low + unit.clamp(0, 1) * (high - low)


@checkpoint_tag("swaps")
def swaps(x: Tensor, rng: Generator) -> Tensor:
    """The channels in another order, or a negative, or both."""
    order = uniform(x, rng, x.shape[1], 1, 1).argsort(1)
    changed = x.gather(1, order.expand_as(x))
    unchanged = (order.diff(dim=1) > 0).all(1, keepdim=True)
    low, high = x.aminmax()
    return torch.where(unchanged | (severities(x, rng) < 0.3), low + high - changed, changed)


@checkpoint_tag("shading")
def shading(x: Tensor, rng: Generator) -> Tensor:
    """Uneven light: the image fades smoothly, here more than there, to dark or to bright."""
    down, across = places(x)
    bowl, saddle = 1.5 * (down**2 + across**2), down**2 - across**2
    shapes = torch.stack([down, across, down * across, saddle, bowl])
    field = 0.6 * severities(x, rng) * (normal(x, rng, 5, 1, 1) * shapes).sum(1, keepdim=True)
    end = torch.where(uniform(x, rng, 1, 1, 1) < 0.6, *x.aminmax())
    return end + (x - end) * (field - field.amax((2, 3), keepdim=True)).exp()
