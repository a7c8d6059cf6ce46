"""Whatever a parser is given, it works or raises DubitoError; and what is written reads back.

DUBITO_FUZZ=50 tries fifty times as many cases.
"""

import datetime
import gzip
import json
import os
import struct
from contextlib import suppress
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal, assert_equal
from support import rewrite

import dubito
from dubito import DubitoError, methods, shifts
from dubito.core.expression import to_string
from dubito.data.datasets.idx import read_idx
from dubito.evaluation.study.named import presets
from dubito.evaluation.study.spec import read_study
from dubito.methods.settings import DEFAULTS, Settings
from dubito.storage import archive


def cases(count):
    count *= int(os.environ.get("DUBITO_FUZZ", 1))
    return settings(derandomize=True, database=None, deadline=None, max_examples=count)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers") / "file.toml"


def flat(*groups):
    return st.sampled_from([item for group in groups for item in group])


NUMBERS = ["0", "1", "2", "-1", "0.5", "1e999", "9" * 30, "true"]
WORDS = ["none", "auto", "mlp", "noise", "noise(3)", "noise(x)", "linear", "linear(x=1)", "crop"]
VALUES = st.recursive(
    flat(NUMBERS, WORDS, ["single", "laplace", "stacking", "''", "'a b'", "'\"'", '"true"']),
    lambda inner: st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]"),
    max_leaves=3,
)
OPTIONS = [(name, f.name) for name in methods.names() for f in fields(methods.parse(name))]
CALLS = st.builds(lambda option, v: "{}({}={})".format(*option, v), flat(OPTIONS), VALUES)


@cases(200)
@given(CALLS | CALLS.map("ensemble({})".format) | st.text(max_size=12))
@example("select(setting=1e999)")
@example("shift-aware(without='\"')")
def test_method_strings(text):
    try:
        method = methods.parse(text)
    except DubitoError:
        return
    assert methods.parse(str(method)) == method


@cases(40)
@given(flat(shifts.names()[:6]), flat(["", "levels=", "kind="]), VALUES)
def test_shift_strings(name, option, value):
    try:
        found = shifts.parse(f"{name}({option}{value})")
    except DubitoError:
        return
    assert shifts.parse([*map(str, found)]) == found


def test_every_default_reads_back_when_it_is_spelt_out():
    """The tests above would pass if everything were refused."""
    for name, option in OPTIONS:
        method = methods.parse(name)
        assert methods.parse(f"{name}({option}={to_string(getattr(method, option))})") == method
    assert shifts.parse("rotation(levels=[2])") == [shifts.Rotation(levels=[2])]


TOML = st.recursive(
    flat(NUMBERS, ["nan", "9" * 400, "1979-05-27", "07:32:00", "{}"])
    | flat(WORDS, ["single", "digits", "yacht", "nll", "cpu", "cuda:x", ""]).map(json.dumps),
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]")
        | st.builds("{{ {} = {} }}".format, flat(["lr", "digits", "base", "a.b"]), inner)
    ),
    max_leaves=3,
)
KEYS = flat(
    "title data unknown rows test_rows seeds shifts train methods methods.a".split(),
    [f"train.{name}" for name in DEFAULTS],
    [f"methods.b.{key}" for key in ("method", "seeds", "select", "select_on", "sweep")],
    [f"methods.ensemble.sweep.{key}" for key in ("lr", "method", "members", "base.x", "net")],
)


@cases(150)
@given(st.dictionaries(KEYS, TOML, min_size=1, max_size=2))
@example({"seeds": "9" * 30})
@example({"train.device": "9" * 30})
@example({"rows": "9" * 5000})
def test_study_files(file, lines):
    lines = {"data": '"digits"'} | ({} if "methods" in lines else {"methods.single": "{}"}) | lines
    file.write_text("\n".join(f"{key} = {value}" for key, value in lines.items()))
    try:
        study = read_study(str(file))
    except DubitoError as error:
        assert file.name in str(error)  # noqa: PT017
        return
    for part in getattr(study, "studies", [study]):
        assert part.entries
        for entry in part.entries:
            assert entry.seeds
            methods.parse(Settings(**entry.settings).method)


def spoilt(content):
    """The bytes, with a stretch replaced."""
    return st.builds(
        lambda start, length, new: content[:start] + new + content[start + length :],
        st.integers(0, len(content)),
        flat([0, 1, 2, 8, len(content)]),
        st.binary(max_size=3),
    )


@cases(40)
@given(spoilt(presets()["digits"].encode()))
def test_damaged_study_files(file, content):
    file.write_text(presets()["digits"], encoding="utf-8")
    assert read_study(str(file)).data == "digits"
    file.write_bytes(content)
    with suppress(DubitoError):
        assert read_study(str(file)).entries


@cases(20)
@given(
    st.floats(1e-9, 9), st.integers(2, 99), st.lists(st.integers(0, 99), min_size=1, unique=True)
)
def test_a_study_holds_what_its_file_says(file, lr, members, seeds):
    file.write_text(
        f"data = 'digits'\nseeds = {seeds}\n"
        f"methods.ensemble = {{ lr = {to_string(lr)}, sweep.members = [{members}] }}"
    )
    (entry,) = read_study(str(file)).entries
    assert (entry.seeds, entry.settings["lr"]) == (tuple(seeds), lr)
    assert methods.parse(entry.settings["method"]).members == members


def idx(array):
    return (
        struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()
    )


@cases(60)
@given(arrays(np.uint8, array_shapes(min_side=0)), flat([bytes, gzip.compress]), st.data())
def test_idx_files(file, array, packed, data):
    file.write_bytes(packed(idx(array)))
    assert_array_equal(read_idx(file), array, strict=True)
    file.write_bytes(content := data.draw(spoilt(packed(idx(array)))))
    with suppress(DubitoError):
        found = idx(read_idx(file))
        assert found == (content if packed is bytes else gzip.decompress(content))


TREES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.dates(),
    lambda inner: st.lists(inner).map(tuple) | st.dictionaries(flat(["kind", "tensor", ""]), inner),
    max_leaves=6,
)


@cases(40)
@given(TREES)
@example(datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
def test_what_is_stored_reads_back(tree):
    assert_equal(archive.unpack(archive.pack(tree)), tree)


@pytest.fixture(scope="module", params=["temperature(laplace)", "mc-dropout(passes=2)"])
def stored(request, line, file):
    X = pd.DataFrame({"a": line[0][:, 0], "b": np.where(line[0][:, 1] > 0, "x", "y")})[:40]
    kind, y = dubito.Classifier, line[1] > 0
    if "dropout" in request.param:
        kind, y = dubito.Regressor, line[1]
    model = kind("mlp(hidden=[2])", request.param, epochs=1, device="cpu").fit(X, y[:40])
    file.unlink(missing_ok=True)
    model.save(file)
    return file.read_bytes(), X, model.predict(X)


@cases(30)
@given(st.data())
def test_a_damaged_model_file_is_refused_or_predicts_the_same(file, stored, data):
    content, X, expected = stored
    file.write_bytes(content)
    assert_array_equal(dubito.load(file, device="cpu").predict(X), expected)
    file.write_bytes(data.draw(spoilt(content)))
    with suppress(DubitoError):
        assert_array_equal(dubito.load(file, device="cpu").predict(X), expected)


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


ABSURD = [None, 0, -1, 10**12, 0.5, "", "x", [], [10**12], {"tensor": "0"}, {"float": "nan"}]


@cases(50)
@given(st.randoms(use_true_random=True))
def test_a_model_file_with_any_contents(file, stored, rng):
    def change(content):
        holder, key = rng.choice([*places(tree := json.loads(content))])
        holder[key] = rng.choice(ABSURD)
        return json.dumps(tree)

    file.write_bytes(stored[0])
    rewrite(file, lambda content: json.dumps(json.loads(content), indent=0))
    assert_array_equal(dubito.load(file, device="cpu").predict(stored[1]), stored[2])
    rewrite(file, change)
    with suppress(DubitoError):
        model, X = dubito.load(file, device="cpu"), stored[1]
        assert len(model.predict_dist(X)) == len(X)
        assert len(model.unfamiliar(X)) == len(X)
