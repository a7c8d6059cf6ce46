"""Strings such as "ensemble(single, members=3)". They are parsed, never evaluated."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeVar

from dubito.errors import DubitoError, check_choice

T = TypeVar("T")

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_TOKEN = re.compile(rf"""{_NUMBER.pattern}|{_NAME.pattern}|"[^"]*"|'[^']*'|\S""")
_WORDS = {"true": True, "false": False, "none": None}
_DEEPEST = 20
_NESTING = ("base", "_method")


class Call(NamedTuple):
    """A name with its arguments. A bare name is a call with none."""

    name: str
    args: tuple[Any, ...]
    options: dict[str, Any]


def parse(text: str) -> Call:
    """Read one call. Arguments are numbers, text, true, false, none, [lists] or calls."""
    tokens = ["", *reversed(_TOKEN.findall(text))]

    def fail(expected: str) -> NoReturn:
        found = repr(tokens[-1]) if tokens[-1] else "the end"
        raise DubitoError(
            f"Cannot read {text!r}: expected {expected} but found {found}. "
            "Write it as name or name(option=value, ...)."
        )

    def accept(token: str) -> bool:
        return tokens[-1] == token and bool(tokens.pop())

    def arguments(closing: str, depth: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args: list[Any] = []
        options: dict[str, Any] = {}
        while not accept(closing):
            if closing == ")" and tokens[-2:-1] == ["="] and _NAME.fullmatch(tokens[-1]):
                key = tokens[-1].replace("-", "_")
                if key in options:
                    fail("each option once")
                del tokens[-2:]
                options[key] = value(depth)
            else:
                args.append(value(depth))
            if tokens[-1] != closing and not accept(","):
                fail(f"',' or {closing!r}")
        return tuple(args), options

    def value(depth: int) -> Any:
        token = tokens[-1]
        if depth > _DEEPEST:
            fail("less nesting")
        if accept("["):
            return arguments("]", depth + 1)[0]
        if _NUMBER.fullmatch(token) and len(token) < 100 and math.isfinite(float(token)):
            return int(tokens.pop()) if token.lstrip("+-").isdigit() else float(tokens.pop())
        if len(token) > 1 and token[0] in "'\"":
            return tokens.pop()[1:-1]
        if token.lower() in _WORDS:
            return _WORDS[tokens.pop().lower()]
        return call(depth)

    def call(depth: int) -> Call:
        if not _NAME.fullmatch(tokens[-1]):
            fail("a value" if depth else "a name")
        name = tokens.pop()
        return Call(name, *(arguments(")", depth + 1) if accept("(") else ((), {})))

    result = call(0)
    if tokens[-1]:
        fail("the end")
    return result


def is_name(text: str) -> bool:
    """Whether `parse` reads this as a bare name."""
    return bool(_NAME.fullmatch(text)) and text.lower() not in _WORDS


def to_string(value: Any) -> str:
    """Write a value so that `parse` reads it back."""
    if isinstance(value, Call):
        parts = [
            *map(to_string, value.args),
            *(f"{k}={to_string(v)}" for k, v in value.options.items()),
        ]
        return f"{value.name}({', '.join(parts)})" if parts else value.name
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(to_string, value))}]"
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    if isinstance(value, Real):
        return repr(int(value) if isinstance(value, Integral) else float(value))
    if isinstance(value, str):
        quote = "'" if '"' in value else '"'
        return value if is_name(value) else f"{quote}{value}{quote}"
    # No string can make a user's own object.
    return str(value) if isinstance(value, Named) else "own"


def construct(call: Call, what: str, known: Mapping[str, Callable[..., T]]) -> T:
    """Call the constructor of that name. `base` and `*_method` are constructed in turn."""
    check_choice(what, call.name, known)
    signature = inspect.signature(known[call.name])
    if not signature.parameters and (call.args or call.options):
        raise DubitoError(f"{call.name} has no options. Write it as {call.name!r} alone.")
    for option in call.options:
        check_choice(f"option of {call.name}", option, signature.parameters)
    try:
        given = signature.bind(*call.args, **call.options).arguments
    except TypeError as error:
        raise DubitoError(
            f"Cannot make {to_string(call)}: {error}. Give options by name: "
            f"{', '.join(signature.parameters)}."
        ) from None

    def read(name: str, value: Any) -> Any:
        if isinstance(value, Call):
            return construct(value, what, known) if name.endswith(_NESTING) else to_string(value)
        return tuple(read(name, part) for part in value) if isinstance(value, tuple) else value

    return known[call.name](**{name: read(name, value) for name, value in given.items()})


class Named:
    """A dataclass that prints as the string that makes it, leaving out the defaults."""

    name: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __str__(self) -> str:
        options = {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if field.default is MISSING or getattr(self, field.name) != field.default
        }
        base = (options.pop("base"),) if "base" in options else ()
        return to_string(Call(self.name, base, options))
