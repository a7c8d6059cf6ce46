import datetime
import gzip
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from dubito import DubitoError


@pytest.mark.parametrize(
    "text",
    [
        "x  y\n 1.5 \t2\n3   4\n5 6\n7 8\n",
        '"x" "y"\n"a" 1.5 2\n"b" 3 4\n"c" 5 6\n"d" 7 8\n',
        "# made by numpy\n# x,y\n1.5,2\n3,4\n5,6\n7,8\n",
        "x,y\r1.5,2\r3,4\r5,6\r7,8",
        "x,y\n1.5,2\n3,4\nx,y\n5,6\n7,8\n",
        "x,y\nkg,€\n1.5,2\n3,4\n5,6\n7,8\n",
        "```\nx,y\n1.5,2\n3,4\n5,6\n7,8\nTotal,20\nSource: our own\n```",
        "y,,\nBy,Ann,\n,x,y\n0,1.5,2\n1,3,4\n2,5,6\n3,7,8\n",
        "x;y\n1,5;2\n3;4\n5;6\n7;8\n",
    ],
)
def test_what_surrounds_a_table(read, text):
    found = read(text)
    assert (found["x"], found["y"]) == ([1.5, 3, 5, 7], [2, 4, 6, 8])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1,5;2,5\n3,5;4,5\n", ["column_1"]),
        ("0,1,2\n7,8,1\n9,9,0\n", ["0", "1"]),
        ("a,p\nb,q\na,q\n", ["column_1"]),
        ("colour,kind\nb,q\na,q\n", ["colour"]),
        ("2019,2020,total\n1,2,3\n4,5,6\n", ["2019", "2020"]),
        ("a,a,,y\n1,2,3,4\n5,6,7,8\n", ["a", "a (column 2)", "column_3"]),
    ],
)
def test_whether_there_is_a_header(read, text, names):
    assert list(read(text, "last"))[:-1] == names


@pytest.mark.parametrize(
    ("text", "message", "flag", "x"),
    [
        ("x;y\n1,234;1\n5;2\n", "line 2: .*--decimal", {"decimal": ","}, 1.234),
        ("x;y\n1.234;1\n5;2\n", "--decimal", {"decimal": ","}, 1234),
        (
            "x,y\n01/02/2024,1\n03/04/2024,2\n",
            "--dates",
            {"dates": "mdy"},
            pd.Timestamp(2024, 1, 2),
        ),
        ("x:y\n1:1\n2:2\n", "--sep", {"sep": ":"}, 1),
        ('"draft\nx,y\n1,1\n2,2\n', "line 1, opens a quote", {"skip": 1}, 1),
        (
            "x,y\n" + "".join(f"{i},{i}\n" for i in [*range(30), "tbd"]),
            "line 32.*--missing tbd",
            {"missing": ["tbd"]},
            0,
        ),
    ],
    ids=range(6),
)
def test_an_ambiguity_names_the_flag_that_settles_it(read, text, message, flag, x):
    with pytest.raises(DubitoError, match=message):
        read(text)
    assert read(text, **flag)["x"][0] == x


def test_last_rows_that_only_look_like_a_footer(read):
    assert len(read("x,z,y\nMen,1,1\nTotal,2,2\nMen,3,3\nTotal,4,4\n")["y"]) == 4
    assert read("y,z,w\nBern,1,1\nOslo,2,2\nNew York,,\n")["y"][-1] == "New York"


def test_one_column_settles_another(read):
    found = read("x;a;b;y\n1.234;01/02/2024;13/02/2024;0,5\n5;01/03/2024;01/01/2024;1\n")
    assert (found["x"][0], found["a"][0].month) == (1234, 2)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("Köln", "cp1252"), ("café €", "cp1252"), ("Новосибирская область", "cp1251")],
)
def test_a_code_page_shows_only_late_in_the_file(read, word, encoding):
    text = "x,y\n" + "plain,1\n" * 2000 + f"{word},2\n" * 3
    assert read(text.encode(encoding))["x"][-1] == word
    assert encoding in read.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n1,2\n3\n5,6\n", "line 3, has 1 cell"),
        ("x,y\n1,2\n3,4,5\n5,6\n", "line 3, has 3 cells"),
        ('x,y\n1,2\n3,"4\n5,6\n', "line 3, opens a quote"),
        (bytes(range(256)) * 9, "not .*text"),
        ('[{"x": 1}', "JSON, but no table"),
        (b"PK\x03\x04 and nothing", "damaged"),
        (gzip.compress(b"x,y\n1,2\n" * 99)[:-9], "cut off"),
        ("y," + "x," * 20_000 + "\n", "limit is 20,000"),
        ("x,y\n" + "a" * 10_000_001 + ",1\n", "line 2, has a cell over the limit"),
        ("a" * 16_000_001, "over the limit of 16,000,000"),
        ("x,y\n" + "".join(f"1,c{i % 2001}\n" for i in range(6000)), "limit is 2,000"),
    ],
    ids=range(12),
)
def test_refusals(read, content, message):
    with pytest.raises(DubitoError, match=message):
        read(content)


def test_a_file_that_unpacks_to_too_much(read, tmp_path, monkeypatch):
    monkeypatch.setattr("dubito.data.files.options.FREE_BYTES", 2**20)
    with pytest.raises(DubitoError, match="unpacks to over"):
        read(gzip.compress(b"1,2\n" * 2**20))
    with zipfile.ZipFile(tmp_path / "t", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", b" " * 2**22)
    with pytest.raises(DubitoError, match="unpacks to over"):
        read(None)


def test_excel_and_parquet_read_as_csv_does(read, tmp_path, monkeypatch):
    days = [datetime.datetime(2024, 1, day) for day in (2, 3, 4)]
    table = pd.DataFrame(
        {"x": [1.234, 5, 6], "day": days, "on": [True, False, True], "y": ["007", "7", "07"]}
    )
    expected = read(table.to_csv(index=False))
    book = openpyxl.Workbook()
    book.active.append(["Notes", "on the data"])
    sheet = book.create_sheet("Data")
    for row in [[], ["A title"], list(table), *table.to_numpy(object)]:
        sheet.append([None, *row])
    book.save(tmp_path / "t")
    assert read(None) == read(None, sheet="Data") == expected
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(DubitoError, match=r"dubito\[excel\]"):
        read(None)
    table.set_axis(np.array([9, 4, 7])).to_parquet(tmp_path / "t")
    assert read(None) == expected
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(DubitoError, match=r"dubito\[parquet\]"):
        read(None)
