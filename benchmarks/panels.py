"""Tables with subjects or dates, each divided into the past and what the model then meets."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from table_cases import Split, splits


def _cut(rows: pd.DataFrame, target: str, new: pd.Series) -> Split:
    X, y = rows.drop(columns=target), rows[target].to_numpy()
    return Split(X[~new], y[~new], X[new], y[new])


def shared(folder: Path) -> dict[str, Split]:
    """The public tables, with no word of their subjects or dates."""
    tables = folder / "tables"
    people = pd.concat(
        [pd.read_csv(tables / "parkinsons" / f"{part}.csv") for part in ("train", "test")],
        keys=[False, True],
    )
    unseen = people.index.get_level_values(0).to_numpy(bool)
    people = people.reset_index(drop=True)
    severe = people.assign(total_UPDRS=np.digitize(people["total_UPDRS"], [23, 33]))
    weather = pd.read_csv(tables / "seattle_weather" / "seattle-weather.csv", parse_dates=["date"])
    stocks = pd.read_csv(tables / "stocks" / "stocks.csv")
    stocks["date"] = pd.to_datetime(stocks["date"], format="%b %d %Y")
    return {
        "parkinsons": _cut(people, "total_UPDRS", unseen),
        "parkinsons, 3 classes": _cut(severe, "total_UPDRS", unseen),
        "store_sales": splits("store_sales", folder)[0],
        "seattle_weather": _cut(weather, "temp_max", weather["date"] >= "2015"),
        "stocks": _cut(stocks, "price", stocks["date"] >= "2008"),
        "bikes": splits("bikes", folder)[0],
    }


def packaged() -> dict[str, Split]:
    """Panels that come with statsmodels and plotly. No choice was made on these."""
    from plotly import data
    from statsmodels import datasets

    firms, gas, sea, births = (
        getattr(datasets, name).load_pandas().data
        for name in ("grunfeld", "co2", "elnino", "fertility")
    )
    gas = gas.dropna().rename_axis("date").reset_index()
    sea = sea.melt("YEAR", var_name="month", value_name="temperature")
    births = births.drop(columns=["Country Code", "Indicator Name", "Indicator Code"])
    births = births.melt("Country Name", var_name="year").dropna().astype({"year": int})
    births = births[births["year"] % 2 == 0]
    lives = data.gapminder()[["country", "continent", "year", "lifeExp", "pop", "gdpPercap"]]
    chosen = np.random.default_rng(0).choice(lives["country"].unique(), 42, replace=False)
    abroad = lives["country"].isin(chosen)
    bands = lives.assign(lifeExp=np.digitize(lives["lifeExp"], [50, 68]))
    prices = data.stocks(datetimes=True).melt("date", var_name="symbol", value_name="price")
    return {
        "gapminder, new countries": _cut(lives, "lifeExp", abroad),
        "gapminder, 3 classes": _cut(bands, "lifeExp", abroad),
        "gapminder, later": _cut(lives, "lifeExp", lives["year"] > 1995),
        "fertility": _cut(births, "value", births["year"] > 1999),
        "grunfeld": _cut(firms, "invest", firms["year"] > 1949),
        "co2": _cut(gas, "co2", gas["date"] >= "1992"),
        "elnino": _cut(sea, "temperature", sea["YEAR"] > 1995),
        "tech stocks": _cut(prices, "price", prices["date"] >= "2019-07"),
    }


def _series(rng: np.random.Generator, count: int, values: Callable[..., np.ndarray]) -> Split:
    """Three years of weeks to learn from, and a fourth to forecast."""
    weeks = pd.date_range("2018-01-01", periods=208, freq="W")
    x = rng.normal(size=(len(weeks), count))
    rows = pd.DataFrame(
        {
            "date": weeks.repeat(count),
            "series": np.tile([f"s{each}" for each in range(count)], len(weeks)),
            "x": x.ravel(),
            "y": values(np.arange(len(weeks))[:, None], x).ravel(),
        }
    )
    return _cut(rows, "y", rows["date"] >= weeks[156])


def _subjects(rng: np.random.Generator, count: int, visits: int, blur: float, own: float) -> Split:
    """Each subject has marks that give it away, and a level of its `own`."""
    who = np.repeat(np.arange(count + 300), [visits] * count + [3] * 300)
    marks = rng.normal(size=(count + 300, 3))[who] + blur * rng.normal(size=(len(who), 3))
    rows = pd.DataFrame(marks, columns=[*"abc"]).assign(dose=rng.normal(size=len(who)))
    level = own * rng.normal(size=count + 300)[who]
    rows["y"] = level + rows["a"] / 2 + rows["dose"] + 0.3 * rng.normal(size=len(who))
    return _cut(rows.assign(patient=[f"p{each}" for each in who]), "y", who >= count)


def _as_classes(split: Split) -> Split:
    edges = np.quantile(split.y, [1 / 3, 2 / 3])
    return split._replace(y=np.digitize(split.y, edges), y_test=np.digitize(split.y_test, edges))


def made_up(seed: int) -> dict[str, Split]:
    """Simulations. The method's choices were made on these."""
    rng = np.random.default_rng(seed)

    def noise(x: np.ndarray) -> np.ndarray:
        return rng.normal(size=x.shape)

    def walks(week: np.ndarray, x: np.ndarray) -> np.ndarray:
        return 0.3 * noise(x).cumsum(0) + x + 0.3 * noise(x)

    def growth(week: np.ndarray, x: np.ndarray) -> np.ndarray:
        steps = 0.003 + 0.04 * noise(x) + 0.02 * noise(week)
        return np.exp(4 + noise(x)[0] + steps.cumsum(0) + 0.1 * x)

    return {
        "steady": _series(rng, 8, lambda week, x: x + noise(x)[0] + 0.5 * noise(x)),
        "seasons": _series(rng, 8, lambda week, x: x + 2 * np.sin(week / 8.3) + 0.5 * noise(x)),
        "trend": _series(rng, 8, lambda week, x: x + week / 40 + 0.5 * noise(x)),
        "shocks": _series(rng, 8, lambda week, x: x + noise(week) + 0.3 * noise(x)),
        "one walk": _series(rng, 1, walks),
        "walks": _series(rng, 20, walks),
        "growth": _series(rng, 10, growth),
        "walks, 3 classes": _as_classes(_series(rng, 20, walks)),
        "few subjects": _subjects(rng, 25, 40, 0, 2),
        "many subjects": _subjects(rng, 300, 5, 0.2, 1),
        "like subjects": _subjects(rng, 50, 20, 0, 0),
        "subjects, 3 classes": _as_classes(_subjects(rng, 50, 20, 0.1, 2)),
        "unlike walks": _series(rng, 12, lambda *given: walks(*given) * np.geomspace(0.2, 5, 12)),
    }
