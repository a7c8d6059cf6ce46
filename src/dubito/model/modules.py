"""A model's networks as plain modules, and what of the model they leave out."""

from collections.abc import Iterator

from torch import nn

from dubito.core.architecture import Architecture, Wrapper
from dubito.core.dictionary import DictionaryLayout
from dubito.core.fitted import Fitted, Pool, Tempered, WithDetails
from dubito.data.inputs import AsGiven, Images, Inputs, Table
from dubito.engine.networks import Networks, OfNetworks
from dubito.engine.runner import in_mode, set_tensors
from dubito.errors import DubitoError
from dubito.model.model import Model
from dubito.nets.built_in import Standardise
from dubito.nets.user.module import UserModule
from dubito.storage.records import walk
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.likelihoods.regression import RegressionLikelihood


def plain_modules(model: Model) -> tuple[list[nn.Module], str | None]:
    """New modules on the CPU, and a note on what else the model's predictions rest on."""
    parts = list(_parts(model.fitted))
    groups = [part.networks for part in parts if isinstance(part, OfNetworks)]
    if not groups:
        raise DubitoError(
            f"{model.method} has no networks to give. To serve it elsewhere use dubito.export, or "
            "fit with method='ensemble'."
        )
    modules = [module for networks in groups for module in _modules(networks)]
    lacking = [*map(_left_out, parts)]
    if isinstance(table := model.inputs, Table) and not any(walk(model.fitted, UserModule)):
        modules = [in_mode(nn.Sequential(_scaling(table), module), False) for module in modules]
    else:
        lacking.append(_of_inputs(model.inputs))
    for networks in groups:
        lacking += [each.beyond_networks for each in walk(networks.architecture, Wrapper)]
        lacking += _of_outputs(networks)
    if not (said := [*dict.fromkeys(filter(None, lacking))]):
        return modules, None
    return modules, (
        f"These modules lack {'; '.join(said)}. For one file that holds the whole model, use "
        "dubito.export."
    )


def _parts(fitted: Fitted) -> Iterator[Fitted]:
    """It and the models inside it that predict, so without a gate or a detector's network."""
    yield fitted
    for part in () if isinstance(fitted, OfNetworks) else fitted.predicting_parts():
        yield from _parts(part)


def _modules(networks: Networks) -> Iterator[nn.Module]:
    step = networks.architecture.members_a_network
    for seed, stored in zip(networks.seeds[::step], networks.weights[::step], strict=True):
        architecture: Architecture = networks.architecture
        weights = dict(stored)
        while (inner := architecture.unwrapped(weights))[0] is not architecture:
            architecture, weights = inner
        module = architecture.build(seed // step)
        # Frozen weights are cloned too, so that no change to a module reaches the model.
        set_tensors(module, {name: tensor.clone() for name, tensor in weights.items()})
        for key, hook in list(module._forward_pre_hooks.items()):
            if isinstance(hook, DictionaryLayout):
                del module._forward_pre_hooks[key], module._forward_pre_hooks_with_kwargs[key]  # noqa: SLF001
        yield in_mode(module, False)


def _left_out(part: Fitted) -> str | None:
    if isinstance(part, Tempered):
        lone = isinstance(part.temperature, float)
        return f"the temperature of {part.temperature:.4g}" if lone else "the temperatures"
    if isinstance(part, Pool):
        each = [share / p.members for share, p in zip(part.shares, part.parts, strict=False)]
        each = each or [1 / (len(part.parts) * p.members) for p in part.parts]
        return "the members' unequal weights" if max(each) - min(each) > 1e-9 else None
    if isinstance(part, OfNetworks | WithDetails):
        return None
    return part.beyond_networks or f"what {type(part).__name__} adds"


def _of_outputs(networks: Networks) -> list[str]:
    """What turns a network's outputs into a prediction, where that is more than softmax."""
    found = []
    for name, likelihood in (networks.likelihood.each_target or {"": networks.likelihood}).items():
        target = repr(name) if name else "the target"
        if not isinstance(likelihood, RegressionLikelihood):
            continue
        if not isinstance(likelihood, Gaussian):
            found.append(f"the {likelihood} likelihood, whose raw parameters they give")
            continue
        if (likelihood.centre, likelihood.scale) != (0, 1):
            found.append(
                f"the units of {target}, whose mean is {likelihood.scale:.8g} × output + "
                f"{likelihood.centre:.8g}"
            )
        if variance := likelihood.fixed_variance:
            found.append(f"the noise variance of {variance:.4g}")
    return found


def _scaling(table: Table) -> Standardise:
    assert table.mean is not None
    assert table.scale is not None
    return Standardise(table.mean.clone(), table.scale.clone())


def _of_inputs(inputs: Inputs) -> str | None:
    if isinstance(inputs, Table):
        scaling = _scaling(inputs)
        scaled = scaling.mean.any() or (scaling.scale != 1).any()
        how = "as StandardScaler gives it when fitted to X with any sample_weight"
        return f"the scaling of the columns, {how}" if scaled else None
    return None if isinstance(inputs, AsGiven | Images) else "the encoding of X's columns or files"
