"""`predict_table`."""

import io
import warnings

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dubito import DubitoError
from dubito.cli import main


def test_its_columns_are_what_each_call_gives(lender, loans):
    X = loans(50, 1)[0].set_axis(range(100, 150))
    found = lender.predict_table(X, 0.8, by_class=True, costs={"yes": 5}, defer=0.4)
    assert found.index.equals(X.index)
    assert_array_equal(found["prediction"], lender.predict(X))
    assert_allclose(found[["p_no", "p_yes"]], lender.predict_proba(X), rtol=1e-6)
    assert_array_equal(
        found["set"].str.contains("yes"), lender.predict_set(X, 0.8, by_class=True)[:, 1]
    )
    assert_array_equal(found["unfamiliar"], lender.unfamiliar(X))
    assert found["deferred"].equals(lender.decide(X, costs={"yes": 5}, defer=0.4)["deferred"])
    with pytest.raises(DubitoError, match="quantile is for a number"):
        lender.predict_table(X, quantiles=[0.5])


def test_it_is_what_the_command_writes(seller, shops, tmp_path, monkeypatch, capfd):
    X = shops("2022-03-01", 2, 1)[0]
    seller.save(tmp_path / "m")
    X.to_csv(tmp_path / "new.csv", index=False)
    line = f"dubito predict {tmp_path}/m {tmp_path}/new.csv --quantile 0.8 --cost under=4 --explain"
    monkeypatch.setattr("sys.argv", line.split())
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    found = seller.predict_table(X, quantiles=0.8, costs={"under": 4}, explain=True)
    pd.testing.assert_frame_equal(found, pd.read_csv(io.StringIO(capfd.readouterr().out)))


def test_no_rows_give_the_columns_alone(lender, seller, loans, shops):
    for model, X, asked in (
        (lender, loans(3, 1)[0], {"defer": 0.3}),
        (seller, shops("2022-03-01", 1, 1)[0], {"quantiles": [0.5]}),
    ):
        found, usual = (model.predict_table(rows, explain=True, **asked) for rows in (X[:0], X))
        pd.testing.assert_frame_equal(found, usual[:0])


def test_a_row_alone_gets_what_it_gets_in_a_batch(lender, loans):
    X = loans(4, 1)[0].assign(debt=[0.1, 30, -1, 2], town=["Oslo", "Oslo", "Rome", None])
    with warnings.catch_warnings(action="ignore"):
        alone = [lender.predict_table(row, defer=0.3) for row in X.to_dict("records")]
        together = lender.predict_table(X, defer=0.3)
    pd.testing.assert_frame_equal(pd.concat(alone, ignore_index=True), together)
    assert together["unfamiliar"].tolist() == [False, True, True, True]
