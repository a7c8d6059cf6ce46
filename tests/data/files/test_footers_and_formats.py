import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dubito import DubitoError

FILMS = "title,minutes,y\n" + "".join(f"Film {n},{90 + n * n},{n}.5\n" for n in range(8))
RATINGS = [n + 0.5 for n in range(8)]


@pytest.mark.parametrize(
    ("more", "kept"),
    [
        ("Mean Girls,97,7.1\nTotal Recall,113,7.5\n", [7.1, 7.5]),
        ("Mean Girls,108,7.1\n", [7.1]),
        ("1917,119,8.2\nTotal Recall,113,7.5\n", [8.2, 7.5]),
        ("Average,100,3\n", [3]),
        ("Total Recall,113,7.5\nTotal,973,39.5\nSource: our own list\n", [7.5]),
        ("Average,107.5,4\n", []),
        ("Total,860,\nMean,108,4.0\nMax,139,7.5\n", []),
        ("Subtotal,860,32\nFilm,100,1\nGrand total,960,33\n", [1]),
    ],
)
def test_a_last_row_is_a_footer_only_if_it_sums_up_the_others(read, more, kept):
    assert read(FILMS + more)["y"] == RATINGS + kept
    european = (FILMS + more).replace(",", ";").replace(".", ",")
    assert read(european)["y"] == RATINGS + kept


def test_a_total_that_does_not_add_up_is_kept_with_a_note(read):
    assert read(f"{FILMS}Total,100,3\n")["y"][-1] == 3
    assert "Kept 'Total' in line 10" in read.notes[0]


def workbook(path, rows, value=b""):
    """As a program writes it, with that value for each formula."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path.with_suffix(".xlsx"))
    with zipfile.ZipFile(path.with_suffix(".xlsx")) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            new.writestr(name, content.replace(b"<v></v>", b"<v>%b</v>" % value))


@pytest.mark.parametrize("value", [b"", b"0"])
def test_formulas_that_were_never_calculated_are_named(read, tmp_path, value):
    workbook(
        tmp_path / "t", [["a", "b", "y"], *([n, f"=A{n + 2}*2", n / 2] for n in range(9))], value
    )
    with pytest.raises(DubitoError, match="column 'b' that were never calculated"):
        read(None)


def test_formulas_that_have_values_or_stand_in_a_footer(read, tmp_path):
    rows = [
        ["a", "y"],
        *(["pq"[n % 2], y] for n, y in enumerate(RATINGS)),
        ["Total", "=SUM(B2:B9)"],
    ]
    for value in (b"", b"32"):
        workbook(tmp_path / "t", rows, value)
        assert read(None)["y"] == RATINGS


DAYS = [datetime.datetime(2024, 1, day) for day in range(1, 9)]


@pytest.mark.parametrize("in_folder", [False, True])
def test_sparks_timestamps_do_not_wrap_around(read, tmp_path, in_folder):
    path = tmp_path / "t" / "a.parquet" if in_folder else tmp_path / "t"
    path.parent.mkdir(exist_ok=True)
    table = pa.table({"end": [*DAYS[:7], datetime.datetime(9999, 12, 31)], "y": RATINGS})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    with pytest.raises(DubitoError, match=r"9999-12-31.* stand-in for no date"):
        read(None)


def test_a_folders_keys_are_read_as_any_column(read, tmp_path):
    table = pa.table({"day": [day.date() for day in DAYS], "size": np.arange(8) % 3, "y": RATINGS})
    pq.write_to_dataset(table, tmp_path / "t", partition_cols=["day", "size"])
    found = read(None)
    assert (found["day"], found["size"]) == ([*map(pd.Timestamp, DAYS)], table["size"].to_pylist())
