"""`predict_table` on each partition of a Dask table, in several processes or on several machines.

pip install "dask[dataframe,distributed]"
python examples/partitions.py
"""

import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor

import dubito


def answers_for(part: pd.DataFrame, model: dubito.Regressor) -> pd.DataFrame:
    return model.predict_table(part)


def main() -> None:
    import dask.dataframe
    from dask.distributed import Client

    X, y = load_diabetes(return_X_y=True, as_frame=True)
    forest = RandomForestRegressor(random_state=0).fit(X[:200], y[:200])
    model = dubito.wrap(forest).calibrate(X[200:350], y[200:350])

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        rows = dask.dataframe.from_pandas(X[350:], npartitions=4)
        # The model goes to each worker once. No rows give the columns alone, which Dask needs.
        shared, columns = client.scatter(model, broadcast=True), model.predict_table(X[:0])
        answers = rows.map_partitions(answers_for, shared, meta=columns).compute()

    # A row's answer does not depend on its partition.
    pd.testing.assert_frame_equal(answers, model.predict_table(X[350:]))
    print(answers.head())


if __name__ == "__main__":
    main()
