"""Rules for the layers that have weights or channels."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.engine.stacking import amd, products
from dubito.engine.stacking.kernels import Kernel, Rule, Site, fold, present
from dubito.engine.stacking.tensors import pointwise
from dubito.engine.stacking.trace import Unstackable


def linear(site: Site) -> Kernel | None:
    x, weight, bias = site.arguments("input", "weight", "bias")
    if len(weight.shape) != 2 or (bias and bias.shape != weight.shape[:1]):
        return None
    members, (outputs, inputs) = site.members, weight.shape
    if len(x.shape) == 2:
        return Kernel(products.linear, present(x, weight, bias))
    shape = (members, *x.shape[:-1], outputs)
    return Kernel(
        lambda x, *weights: products.linear(x.reshape(members, -1, inputs), *weights).view(shape),
        present(x, weight, bias),
    )


def convolution(site: Site) -> Kernel | None:
    x, weight, bias, *settings, groups = site.arguments(
        "input", "weight", "bias", stride=1, padding=0, dilation=1, groups=1
    )
    if len(x.shape) != len(weight.shape):
        return None
    # On one input, the members' filters are just more filters, which beats groups.
    once = x.slot in site.shared and groups == 1
    func, groups = site.op.func, 1 if once else groups * site.members

    def run(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        bias = None if bias is None else bias.flatten()
        return func(fold(x[:1]) if once else x, weight.flatten(0, 1), bias, *settings, groups)

    if once:
        return Kernel(run, present(x, weight, bias), folds=True)
    return Kernel(run, present(weight, bias), [x])


def per_channel(site: Site) -> Kernel | None:
    """Batch and instance norms, and PReLU: every tensor but the input has one value a channel."""
    op = site.op
    x, *others = op.inputs
    if len(x.shape) < 2 or any(other.shape != x.shape[1:2] for other in others):
        return None
    return Kernel(lambda x, *others: op.call(x, *map(torch.flatten, others)), others, [x])


def group_norm(site: Site) -> Kernel | None:
    if site.op.func is not F.group_norm:
        return None
    x, groups, weight, bias, eps = site.arguments("input", "num_groups", "weight", "bias", eps=1e-5)
    if bias and not weight:
        return None
    groups *= site.members

    def run(x: Tensor, *affine: Tensor) -> Tensor:
        weight, bias, *_ = (*map(torch.flatten, affine), None, None)
        return F.group_norm(x.contiguous(), groups, weight, bias, eps)

    return Kernel(run, present(weight, bias), [x])


def layer_norm(site: Site) -> Kernel | None:
    x, shape, weight, bias, eps = site.arguments(
        "input", "normalized_shape", "weight", "bias", eps=1e-5
    )
    if bias and not weight:
        return None
    spread = (site.members, *[1] * (len(x.shape) - len(shape)), *shape)

    def run(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        x = F.layer_norm(x, shape, eps=eps)
        if weight is None:
            return x
        weight = weight.reshape(spread)
        return x * weight if bias is None else torch.addcmul(bias.reshape(spread), x, weight)

    return Kernel(run, present(x, weight, bias))


def spatial(site: Site) -> Kernel | None:
    """Pools and resizing, which treat each channel alone."""
    op = site.op
    x, *others = op.inputs
    batched = op.name == "interpolate" or len(x.shape) == int(op.name[-2]) + 2
    return Kernel(op.call, folded=[x]) if batched and not others else None


def embedding(site: Site) -> Kernel | None:
    if site.op.func is not F.embedding:
        return None
    index, weight, padding, max_norm, _, by_frequency = site.arguments(
        "input", "weight", "padding_idx", "max_norm", "norm_type", scale_grad_by_freq=False
    )
    if max_norm is not None:
        raise Unstackable("an embedding with max_norm rewrites its own weights")
    size, device = weight.shape[0], site.generators[0].device
    starts = torch.arange(site.members, device=device).view(-1, *[1] * len(index.shape)) * size

    def run(index: Tensor, weight: Tensor) -> Tensor:
        # An index out of range must fail as it would alone, not read the next member's table.
        places = torch.where((index >= 0) & (index < size), index + starts, -1)
        rows = F.embedding(places, weight.flatten(0, 1), scale_grad_by_freq=by_frequency)
        if padding is None:
            return rows
        return torch.where((index == padding % size)[..., None], rows.detach(), rows)

    return Kernel(run, [index, weight])


def attention(site: Site) -> Kernel | None:
    op = site.op
    query, mask = site.arguments("query", "key", "value", "attn_mask")[::3]
    parts = [value for value in op.inputs if value is not mask]
    if op.random or len(query.shape) < 3 or any(p.shape[0] != query.shape[0] for p in parts):
        return None
    if any(len(part.shape) != len(query.shape) for part in parts):
        return None
    lead = (site.members, query.shape[0])

    def merge(x: Tensor) -> Tensor:
        x = x.reshape(len(x), *[1] * (len(query.shape) + 1 - x.ndim), *x.shape[1:])
        return x.expand(*lead, *x.shape[2:]).flatten(0, 1)

    return Kernel(lambda *tensors: op.call(*map(merge, tensors)).unflatten(0, lead), op.inputs)


def dropout(site: Site) -> Kernel | None:
    x, p, _, inplace = site.arguments("input", "p", "training", "inplace")
    if not site.op.random:
        return pointwise(site)
    if site.generators[0].device.type != "cpu":
        return None
    generators = site.generators
    like = torch.empty_like(torch.empty_strided(x.shape, x.strides))
    strides = (like.numel(), *like.stride())

    def run(x: Tensor) -> Tensor:
        # The draws that F.dropout makes on a CPU, in its order, so that masks equal the loop's.
        noise = torch.empty_strided(x.shape, strides, dtype=x.dtype)
        for mask, generator in zip(noise, generators, strict=True):
            mask.bernoulli_(1 - p, generator=generator)
        noise.div_(1 - p)
        return x.mul_(noise) if inplace else x * noise

    return Kernel(run, [x])


def tanh_in_place(site: Site) -> Kernel | None:
    (x,) = site.op.inputs
    cpu = site.generators[0].device.type == "cpu"
    if x.slot in site.folded and x.dtype == torch.float32 and cpu and amd.mkl_is_slow():
        return Kernel(amd.Tanh.apply, folded=[x])
    return pointwise(site)


_POOLS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "lp_pool")

RULES: dict[str, Rule] = {
    "linear": linear,
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), convolution),
    **dict.fromkeys(("batch_norm", "instance_norm", "prelu"), per_channel),
    "group_norm": group_norm,
    "layer_norm": layer_norm,
    **{f"{pool}{axes}d": spatial for pool in _POOLS for axes in (1, 2, 3)},
    "interpolate": spatial,
    "embedding": embedding,
    "scaled_dot_product_attention": attention,
    "dropout": dropout,
    "tanh_": tanh_in_place,
}
