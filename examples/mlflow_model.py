"""A dubito model as an MLflow pyfunc, whose `predict` gives the columns of `predict_table`.

pip install mlflow
python examples/mlflow_model.py
"""

import tempfile
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from sklearn.datasets import load_diabetes

import dubito


class WithDoubt(mlflow.pyfunc.PythonModel):
    def load_context(self, context: Any) -> None:
        self.model = dubito.load(context.artifacts["model"])

    def predict(self, context, model_input, params=None):  # MLflow would check any annotations.
        return self.model.predict_table(model_input, **(params or {}))


def main() -> None:
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    model = dubito.Regressor().fit(X[:350], y[:350])

    with tempfile.TemporaryDirectory() as folder:
        model.save(file := Path(folder) / "model.dubito")
        mlflow.pyfunc.save_model(
            packaged := str(Path(folder) / "packaged"),
            python_model=WithDoubt(),
            artifacts={"model": str(file)},
            signature=mlflow.models.infer_signature(
                X, model.predict_table(X[350:]), {"level": 0.9}
            ),
            pip_requirements=["dubito"],
        )
        answers = mlflow.pyfunc.load_model(packaged).predict(X[350:], {"level": 0.8})

    pd.testing.assert_frame_equal(answers, model.predict_table(X[350:], 0.8))
    print(answers.head())


if __name__ == "__main__":
    main()
