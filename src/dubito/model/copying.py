"""Cloning and pickling estimators, whatever code they were given."""

import copy
import copyreg
import io
from typing import Any, cast

import cloudpickle
from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from dubito.methods.settings import is_estimator
from dubito.nets.user.copies import copy_module


def copy_of_net(net: Any) -> Any:
    """For a clone. A fitted estimator stays fitted, since it is where training starts from."""
    if isinstance(net, nn.Module):
        return copy_module(net)
    if isinstance(net, list):
        return [copy_of_net(each) for each in net]
    return copy.copy(net) if is_estimator(net) else net


def pickled(state: dict[str, Any]) -> bytes:
    """As `pickle.dumps`, but it also takes lambdas and reparametrised layers."""
    file = io.BytesIO()
    _Pickler(file).dump(state)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # torch refuses these, as plain pickle cannot name the class that it makes for each.
        if isinstance(value, nn.Module) and is_parametrized(value):
            return cast(Any, copyreg).__newobj__, (type(value),), vars(value)
        return super().reducer_override(value)
