"""The public names, signatures and flags. Run this file to record them in public.txt."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import typer

import dubito
from dubito import cli
from dubito.evaluation.results import Results
from dubito.likelihoods.categorical import ClassPrediction
from dubito.likelihoods.gaussian import GaussianPrediction

RECORD = Path(__file__).with_name("public.txt")
MODULES = ["", ".methods", ".metrics", ".nets", ".shifts", ".plugin", ".testing"]
# Of the classes for plug-ins, only what their page names is public.
PAGE = (RECORD.parents[1] / "docs" / "add-a-method.md").read_text(encoding="utf-8")
DOCUMENTED = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", PAGE))))


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [
        each.replace(annotation=each.empty, default=getattr(each.default, "__name__", each.default))
        if inspect.isfunction(each.default)
        else each.replace(annotation=each.empty)
        for each in parameters
    ]
    return str(inspect.Signature(bare))


def members(name, kind, only=None):
    own = [base for base in kind.__mro__ if base.__module__.startswith("dubito")]
    found = dict.fromkeys(getattr(kind, "__dataclass_fields__", ()))
    found |= {key: value for base in reversed(own) for key, value in vars(base).items()}
    for key, value in sorted(found.items()):
        if not key.startswith("_") and not key.endswith("_request") and key in (only or found):
            called = inspect.isfunction(value) or isinstance(value, staticmethod)
            yield f"{name}.{key}{signature(getattr(kind, key)) if called else ''}"


def python_names():
    for module in (import_module(f"dubito{name}") for name in MODULES):
        for name in sorted(module.__all__):
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            for_authors = module.__name__ == "dubito.plugin"
            plain = inspect.ismodule(value) or value is dubito.DubitoError or for_authors
            yield full if plain else full + signature(value)
            if inspect.isclass(value) and (module is dubito or for_authors):
                yield from members(full, value, DOCUMENTED if for_authors else None)
    for kind in (ClassPrediction, GaussianPrediction, Results):
        yield from members(kind.__name__, kind)
    yield from (f"method {name}" for name in dubito.methods.names())
    yield from (f"shift {name}" for name in dubito.shifts.names())


def flags():
    for name, command in typer.main.get_command(cli.app).commands.items():
        yield f"dubito {name}"
        for each in command.params:
            default = "required" if each.required else each.default
            yield f"dubito {name} {' '.join(each.opts + each.secondary_opts)} ({default})"


def test_the_public_surface_is_the_recorded_one():
    assert [*python_names(), *flags()] == RECORD.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    RECORD.write_text("\n".join([*python_names(), *flags(), ""]), encoding="utf-8")
