"""Every public parameter has a typed entry in its docstring, in numpy style."""

import inspect
import re
from importlib import import_module

import pytest

import dubito
from dubito.evaluation.results import Results
from dubito.uncertainty.prediction import ClassPrediction, RegressionPrediction
from dubito.use.monitor.results import MonitorResults

MODULES = ["", ".methods", ".metrics", ".nets", ".shifts", ".testing"]
# The classes whose methods are public too.
CLASSES = (
    dubito.Classifier,
    dubito.Regressor,
    dubito.Prediction,
    ClassPrediction,
    RegressionPrediction,
    Results,
    MonitorResults,
)
SECTION = re.compile(r"^Parameters\n-+\n(.*?)(?=^\w+\n-+$|\Z)", re.MULTILINE | re.DOTALL)
ENTRY = re.compile(r"^([\w*, ]+) : \S.*\n {4}\S", re.MULTILINE)


def public():
    # The classes for plug-ins are described on their own page, docs/add-a-method.md.
    for module in (import_module(f"dubito{name}") for name in MODULES):
        for name in module.__all__:
            if callable(value := getattr(module, name)) and value is not dubito.DubitoError:
                yield value
    for kind in CLASSES:
        yield kind
        for name, value in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("_") and value.__module__.startswith("dubito"):
                yield value
    yield dubito.shifts.Shift.apply


def typed_entries(docstring):
    """The names that have both a type and a description."""
    section = SECTION.search(inspect.cleandoc(docstring or ""))
    entries = ENTRY.findall(section[1]) if section else []
    return [name.lstrip("*") for names in entries for name in names.split(", ")]


@pytest.mark.parametrize("value", dict.fromkeys(public()), ids=lambda value: value.__qualname__)
def test_each_parameter_has_one_typed_entry(value):
    names = inspect.signature(value).parameters
    expected = [name for name in names if name != "self" and not name.startswith("_")]
    assert sorted(typed_entries(value.__doc__)) == sorted(expected)


def test_an_entry_needs_a_type_and_a_description():
    docstring = """Summary.

    Parameters
    ----------
    a, b : int
        Shared.
    untyped
        No type.
    prose : all on one line, with no type.
    **rest : Any
        The others.

    Attributes
    ----------
    fitted_ : bool
        No parameter.
    """
    assert typed_entries(docstring) == ["a", "b", "rest"]
