"""Serve a table's model with no dubito and no torch: only onnxruntime, numpy and pandas.

dubito export model.dubito -o model.onnx
python examples/serve_onnx.py model.onnx new.csv > predictions.csv
"""

import json
import sys

import onnxruntime
import pandas as pd

BOOLEANS = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}


def read(cells, kind, form, zone, missing):
    """One column of text, as the graph's input of that kind takes it."""
    cells = cells.str.strip()
    cells = cells.mask(cells.isin(missing), "")
    if kind == "text":
        return cells
    cells = cells.mask(cells.str.lower().isin(["", "?", "na", "n/a", "nan", "null"]))
    if kind == "dates":
        dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
        others = pd.to_datetime(cells[dates.isna()], dayfirst=form == "dmy", utc=True)
        dates = dates.fillna(others)
        local = ~cells.str.contains(r":.*(?:Z|[+-]\d\d:?\d\d)$", na=True)
        if zone and local.any():
            clock = dates[local].dt.tz_localize(None)
            dates[local] = clock.dt.tz_localize(zone, True, "shift_forward").dt.tz_convert("UTC")
        return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    if form == ",":
        cells = cells.str.replace(".", "").str.replace(",", ".")
    return cells.str.lower().replace(BOOLEANS).astype(float)


def predict(graph, csv):
    session = onnxruntime.InferenceSession(graph)
    about = json.loads(session.get_modelmeta().custom_metadata_map["dubito"])
    table = pd.read_csv(csv, dtype=str, keep_default_na=False).rename(columns=str.strip)
    for name in about.get("preprocessing", ()):
        print(
            f"Warning: {name!r} needs its backbone's inputs, and counts as missing.",
            file=sys.stderr,
        )
    feeds = {}
    for kind, names in about["columns"].items():
        columns = [
            read(table[n], kind, about["forms"].get(n), about["zones"].get(n), about["missing"])
            for n in names
        ]
        feeds[kind] = pd.concat(columns, axis=1).to_numpy()
    names = [output.name for output in session.get_outputs()]
    found = dict(zip(names, session.run(names, feeds), strict=True))
    if about["task"] == "classification":
        labels = pd.Index(about["classes"]).astype(str)
        found["set"] = ["|".join(labels[inside]) for inside in found["set"]]
        found |= dict(zip("p_" + labels, found.pop("probabilities").T, strict=True))
    return pd.DataFrame(found)


if __name__ == "__main__":
    predict(*sys.argv[1:]).to_csv(sys.stdout, index=False)
