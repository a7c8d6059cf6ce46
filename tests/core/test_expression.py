import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dubito import DubitoError, methods
from dubito.core.expression import Call, parse, to_string

names = st.sampled_from(["a", "mc-dropout", "x_1"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: (
        st.lists(inner, max_size=3).map(tuple)
        | st.builds(Call, names, st.tuples(inner), st.dictionaries(st.just("k"), inner))
    ),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None)
@given(values)
def test_what_is_spelt_reads_back(value):
    call = Call("f", (value,), {})
    assert parse(to_string(call)) == call


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["ensemble", "single", "members", "3", *"()[],= '-"]), max_size=9))
def test_any_text_is_a_method_or_a_clear_error(tokens):
    try:
        method = methods.parse("".join(tokens))
    except DubitoError:
        return
    assert methods.parse(str(method)) == method


def test_methods_nest():
    expected = methods.Ensemble(methods.Ensemble(members=2), members=3)
    assert methods.parse(" ensemble( ensemble(members=2), members = 3, )") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ensembel", "Did you mean 'ensemble'"),
        ("ensemble(member=3)", "Did you mean 'members'"),
        ("ensemble(members=0)", "1 or more"),
        ("ensemble(members=2.5)", "whole number"),
        ("ensemble(3)", "wraps another method"),
        ("ensemble(members=3", "found the end"),
        ("ensemble(members=2, members=3)", "each option once"),
        ("single(x=1)", "no options"),
        ("__import__('os').system('true')", "Cannot read"),
        ("ensemble(" * 500, "less nesting"),
        ("", "expected a name"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(DubitoError, match=message):
        methods.parse(text)
