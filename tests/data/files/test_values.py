"""Cells that give their true value, or a message that names the cell and the cure."""

import openpyxl
import pandas as pd
import pytest

from dubito import DubitoError
from dubito.data.files.options import Options
from dubito.data.files.training import Roles, read_training
from dubito.data.tables.frame import Frame


def table(cells, sep="\t"):
    return f"x{sep}y\n" + "".join(f"{cell}{sep}{row % 7}.5\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize("form", ["{},-", "CHF {}.-", "{},- €", "{}.--", "kr {},–"])
def test_a_dash_for_no_cents_is_no_minus(read, form):
    assert read(table(map(form.format, [51, 7, 300])))["x"] == [51, 7, 300]
    assert read(table(["51-", "7"]))["x"] == [-51, 7]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$51.3", "¥7305"], "line 3.*'¥7305' is not in the unit"),
        (["5%", "0.07"], "line 3.*'0.07' is not in the unit"),
        (["976 €", "1.020 €"], "line 3.*'1.020 €'.*--decimal"),
        (["976", "1.020", "850"], "line 3.*'1.020'.*--decimal"),
        (["10/28/78", "11/08/68"], "line 3.*either century.*--dates mdy:1930"),
        (["24-05-11", "23-07-09", "22-01-03"], "year first.*--dates ymd"),
        ([f"0{m}/01/2019" for m in range(1, 9)], "day first or month first"),
        (["2024-05-23", "9999-12-31"], "line 3.*--missing 9999-12-31"),
        ([*(f"2024-05-1{d}" for d in range(9)), "1900-01-01"], "line 11.*--missing 1900-01-01"),
    ],
)
def test_a_cell_in_doubt_is_named(read, cells, message):
    with pytest.raises(DubitoError, match=message):
        read(table(cells))


@pytest.mark.parametrize(
    ("cells", "flag", "expected"),
    [
        (["976 €", "1.020 €"], {"decimal": ","}, [976, 1020]),
        (["976", "1.020"], {"decimal": "."}, [976, 1.02]),
        (["10/28/78", "11/08/68"], {"dates": "mdy:1930"}, ["1978-10-28", "1968-11-08"]),
        (["28 Oct 78", "8 Nov 68"], {"dates": "dmy:1930"}, ["1978-10-28", "1968-11-08"]),
        (["24-05-11", "23-07-09"], {"dates": "ymd"}, ["2024-05-11", "2023-07-09"]),
    ],
)
def test_the_flag_settles_it(read, cells, flag, expected):
    expected = [*map(pd.Timestamp, expected)] if "dates" in flag else expected
    assert read(table(cells), **flag)["x"] == expected


def test_text_in_a_sheet_is_not_read_as_the_sheets_own_numbers(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["old", "y"])
    book.active.append([1, 2])
    book.active.sheet_state, sheet = "hidden", book.create_sheet("new")
    for row in (["own", "typed", "y"], [1.125, "1.200", 1], [2.375, "976,5", 2]):
        sheet.append(row)
    book.active = sheet
    book.save(tmp_path / "t.xlsx")
    found = read_training(str(tmp_path / "t.xlsx"), Roles("y"), Options(), print).x
    assert found.to_dict("list") == {"own": [1.125, 2.375], "typed": [1200, 976.5]}


def test_whole_numbers_past_a_floats_reach_stay_apart(read):
    ids = [1180000000000000001 + row % 3 for row in range(30)]
    found = read("store,y\n" + "".join(f"{each},{each}\n" for each in ids))
    assert ([*map(int, found["store"])], [*map(int, found["y"])]) == (ids, ids)
    assert Frame.of(pd.DataFrame({"store": ids})).describe()["store"] == "category, 3 levels"


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        ("{}.5 kg", "numbers with text"),
        ("{}K", "numbers with text"),
        ("2024-05-11 10:{:02}:00 EST", "dates that cannot be read"),
        ("{:04}", "leading zeros"),
    ],
)
def test_a_column_is_set_aside_for_the_true_reason(form, reason):
    frame = pd.DataFrame({"x": [*map(form.format, range(60))], "a": [0.5, 1.5] * 30})
    assert reason in Frame.of(frame).describe()["x"]


def test_one_padded_number_is_no_code(read):
    assert read(table([*range(90, 130), "07"]))["x"] == [*range(90, 130), 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n" + "".join(f"{n},{n} kg\n" for n in range(9)), "amounts.*'0 kg'.*--task"),
        ("x,y,y\n1,2,3\n4,5,6\n", "two columns named 'y'.*--target 2 or --target 3"),
    ],
)
def test_a_target_in_doubt(read, text, message):
    with pytest.raises(DubitoError, match=message):
        read(text)


ROWS = "".join(f"{'pq'[n % 2]},{n}.5\n" for n in range(8))


@pytest.mark.parametrize(
    "text",
    [
        f"x,y\n{ROWS}Total,32\nAverage,4\n",
        f"x,y\n{ROWS}Total (all regions),32\n",
        f"x,y\n{ROWS}Kaikki,32\n",
        f"x,y\nAll,32\n{ROWS}",
        "x,a,y\nItem,Length,Yield\nname,mm,kg\n" + ROWS.replace(",", ",1,"),
    ],
)
def test_rows_that_are_not_data_are_left_out_with_a_note(read, text):
    assert read(text)["y"] == [n + 0.5 for n in range(8)]
    assert "Left out" in read.notes[0]


@pytest.mark.parametrize(
    ("written", "texts"),
    [
        (['"So good', 'a 12" disc', '"Fine" he said'], None),
        (['"a ""b"""', '"two\nlines"', "c"], ['a "b"', "two\nlines", "c"]),
    ],
)
def test_quotes_between_tabs_are_text_unless_they_enclose_cells(written, texts, read):
    plain = [f"row {number}" for number in range(400)]
    lines = (f"{text}\t{number % 2}\n" for number, text in enumerate([*plain, *written]))
    assert read("x\ty\n" + "".join(lines))["x"] == [*plain, *(texts or written)]


def test_a_sentence_that_begins_like_a_total_is_a_row(read):
    texts = ["We ate well here", "Total waste of time", "It was fine", "Overall I like it"]
    found = read("x,y\n" + "".join(f"{text},{n}\n" for n, text in enumerate(texts)))
    assert (found["x"], read.notes) == (texts, [])


def test_rows_that_a_quote_swallows_are_named(read):
    read(f'x,y\n{ROWS}"nail,1\n{ROWS}12",2\n{ROWS}')
    assert "one row of lines 10 to 19" in read.notes[0]


@pytest.mark.parametrize(
    "write",
    [
        lambda frame, path: frame.to_feather(path),
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
        lambda frame, path: frame.to_json(path, orient="records", indent=2),
        lambda frame, path: frame.to_json(path),
        lambda frame, path: frame.to_parquet(path, partition_cols=["g"]),
    ],
)
def test_formats_with_types(read, tmp_path, write):
    frame = pd.DataFrame({"x": [1.125, 2.5, 3.0], "g": [*"ppq"], "y": [0.5, 1.5, 2.5]})
    write(frame, tmp_path / "t")
    assert read(None, sep=";") == frame.to_dict("list")
    assert "ignored --sep" in read.notes[0]
