"""Any table, written in any dialect, reads back equal."""

import csv
import gzip
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dubito.data.files.new_rows import NewRows
from dubito.data.files.options import Options
from dubito.data.files.training import Roles, read_training
from dubito.data.tables.frame import Frame

WORDS = ["Bern", "Malmö", "São Paulo", "a,b", "a;b", 'say "no"', "two\nlines", "007", "x|y", "€"]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d %H:%M"]

dialects = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "marks": st.sampled_from([".", ",", ".,", ",.", ", ", ",\xa0", ".'"]),
        "dates": st.sampled_from(DATES),
        "missing": st.sampled_from(["", "NA", "n/a", "?", "NULL", "#N/A", "-"]),
        "booleans": st.sampled_from([("FALSE", "TRUE"), ("no", "yes"), ("False", "True")]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
        "ending": st.sampled_from(["\n", "\r\n"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "title": st.sampled_from([[], [["Sales, by town"]], [["Report"], [], ["Made", "today"]]]),
        **dict.fromkeys("header index sep_line gaps trailing packed".split(), st.booleans()),
    }
)


def draw_table(seed, kinds):
    rng, rows = np.random.default_rng(seed), 24
    draws = {
        "amount": lambda: (rng.normal(size=rows) * 10.0 ** rng.integers(0, 7)).round(2),
        "count": lambda: rng.integers(0, 10 ** rng.integers(1, 7), rows).astype(float),
        "word": lambda: rng.choice(WORDS, rows).astype(object),
        "flag": lambda: pd.array(rng.random(rows) < 0.5, "boolean"),
        "day": lambda: (
            np.datetime64("2020-01-01", "us") + rng.integers(0, 999, rows).astype("m8[D]")
        ),
    }
    table = pd.DataFrame({f"{kind} {place}": draws[kind]() for place, kind in enumerate(kinds)})
    table = table.mask(rng.random(table.shape) < 0.1)
    return table.assign(größe=rng.normal(size=rows).round(2), y=rng.normal(0, 2000, rows).round(1))


def spell(value, dialect):
    if pd.isna(value):
        return dialect["missing"]
    if isinstance(value, bool):
        return dialect["booleans"][value]
    if isinstance(value, float):
        point, group = dialect["marks"][0], dialect["marks"][1:]
        return f"{value:,}".removesuffix(".0").translate({ord("."): point, ord(","): group})
    return value.strftime(dialect["dates"]) if isinstance(value, pd.Timestamp) else value


def write(table, dialect, path):
    rows = [[spell(value, dialect) for value in row] for row in table.astype(object).to_numpy()]
    if dialect["header"]:
        rows.insert(0, list(table))
        if dialect["index"]:
            rows = [[place - 1 if place else "", *row] for place, row in enumerate(rows)]
    if dialect["gaps"]:
        rows[3:3] = [[], [""] * len(rows[0])]
    rows = [[*row, ""] if dialect["trailing"] and row else row for row in rows]
    text = io.StringIO()
    if dialect["sep_line"]:
        text.write(f"sep={dialect['separator']}{dialect['ending']}")
    style = {"lineterminator": dialect["ending"], "quoting": dialect["quoting"]}
    title = dialect["title"] if dialect["header"] else dialect["title"][:1]
    csv.writer(text, delimiter=dialect["separator"], **style).writerows(title + rows)
    content = text.getvalue().encode(dialect["encoding"])
    path.write_bytes(gzip.compress(content) if dialect["packed"] else content)
    return str(path)


def assert_same(read, table):
    for (_, own), (_, expected) in zip(read.items(), table.items(), strict=True):
        assert own.dropna().tolist() == expected.dropna().tolist()
        assert_array_equal(own.isna(), expected.isna())


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.integers(0, 10**6),
    st.lists(st.sampled_from(["amount", "count", "word", "flag", "day"]), max_size=4),
    dialects,
    dialects,
)
def test_a_table_reads_back_equal_to_train_and_to_predict(seed, kinds, first, second):
    table = draw_table(seed, kinds)
    with tempfile.TemporaryDirectory() as folder:
        roles = Roles("y" if first["header"] else "last")
        data = read_training(write(table, first, Path(folder, "a")), roles, Options(), print)
        assert_same(data.x.drop(columns="index", errors="ignore").assign(y=data.y), table)

        frame = Frame.of(data.x)
        if not (first["header"] and second["header"]):
            second = second | {"index": first["index"], "header": first["header"]}
        rows = NewRows(frame, data.layout, Options(), print)
        (part,) = rows.parts(write(table, second, Path(folder, "b")))
        assert_array_equal(frame.encode(part.x), frame.encode(data.x))
