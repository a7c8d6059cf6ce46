"""The checks on paths and flags, which come before anything slow is imported."""

from collections.abc import Collection
from pathlib import Path

from dubito import choices
from dubito.core.expression import parse
from dubito.errors import DubitoError, check_choice, check_number
from dubito.methods.registry import BUILT_IN
from dubito.storage.files import check_writable
from dubito.storage.replacing import Output, check_replaceable


def check_data(path: str) -> None:
    if path != "-" and not Path(path).expanduser().exists():
        raise DubitoError(f"There is no file {path}. Check the path.")


def check_model(path: Path) -> None:
    if not path.expanduser().is_file():
        raise DubitoError(f"There is no model file {path}. Check the path, or run dubito fit.")


def check_output(path: Path, output: Output, *inputs: str | Path) -> None:
    """Refuse a path that cannot be written, is one of the inputs, or holds another kind of file."""
    if str(path) == "-":
        raise DubitoError("The output - is not an ordinary file. Give a file's name.")
    check_writable(path)
    target = path.expanduser()
    for source in (Path(each).expanduser() for each in inputs):
        if target.exists() and source.exists() and target.samefile(source):
            raise DubitoError(f"The output would overwrite the input {source}. Give another name.")
    check_replaceable(path, output)


def check_level(level: float, quantiles: Collection[float] = ()) -> None:
    check_number("--level", level, 0, 1, "()")
    for each in quantiles:
        check_number("--quantile", each, 0, 1, "()")


def check_device(device: str | None) -> None:
    """Its kind. Whether this machine has one is for torch to say."""
    if device is not None:
        check_choice("device", device.partition(":")[0], choices.DEVICES)


def check_call(what: str, text: str, names: Collection[str]) -> None:
    """The syntax and the name of a string such as "ensemble(members=3)", but not its options."""
    check_choice(what, parse(text).name, names)


def check_method(text: str) -> None:
    if parse(text).name not in BUILT_IN:
        plugins = sorted(entry.name for entry in choices.plugin_entries())
        check_call("method", text, [*BUILT_IN, *plugins])
