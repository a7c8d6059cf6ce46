"""What wrapping a transformer costs, and `dubito serve` beside a bare FastAPI route.

    python benchmarks/serving.py --data-dir DATA [transformer] [server]

It needs the extras `pretrained` and `serve`, and Linux for the memory. Each server listens on this
machine alone.
"""

import argparse
import csv
import http.client
import json
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CLIENTS = 50


def reviews(data: Path) -> tuple[list[str], list[int]]:
    file = data / "text" / "reviews" / "yelp_labelled.txt"
    rows = pd.read_csv(file, sep="\t", header=None, quoting=csv.QUOTE_NONE).sample(
        frac=1, random_state=0
    )
    return rows[0].tolist(), rows[1].tolist()


def plain_pass() -> Callable[[list[str]], None]:
    """As quick as it gets by hand: texts of like length go together, 32 at a time."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(SST2)
    tokenizer = AutoTokenizer.from_pretrained(SST2)

    @torch.no_grad()
    def run(texts: list[str]) -> None:
        texts = sorted(texts, key=len)
        for start in range(0, len(texts), 32):
            model(**tokenizer(texts[start : start + 32], padding=True, return_tensors="pt"))

    return run


def memory(how: str, data: Path, file: str) -> None:
    """In this process: the megabytes that loading and one batch add to the imports."""
    import transformers.models.distilbert.modeling_distilbert  # noqa: F401
    from transformers import pipeline

    import dubito.model.wrapping.wrap

    before, texts = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, reviews(data)[0][:32]
    if how == "plain":
        plain_pass()(texts)
    elif how == "save":
        calibration = (each[:500] for each in reviews(data))
        dubito.wrap(SST2, classes=[0, 1]).calibrate(*calibration).save(file)
    elif how == "load":
        dubito.load(file).predict_table(texts)
    else:
        dubito.wrap(SST2 if how == "name" else pipeline(model=SST2)).predict_proba(texts)
    print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)


def transformer(data: Path, folder: Path) -> None:
    import dubito

    texts, file = reviews(data)[0], folder / "sst2.dubito"
    ways = {"plain": "by hand", "name": "wrap(name)", "pipeline": "wrap(pipeline)", "load": "load"}
    # A new process starts from its parent's peak, so the parent must still be small.
    subprocess.run(
        [sys.executable, __file__, "--data-dir", data, "--memory", "save", file],
        check=True,
        capture_output=True,
    )
    for how, name in ways.items():
        command = [sys.executable, __file__, "--data-dir", data, "--memory", how, file]
        print(
            f"{name}: {float(subprocess.check_output(command, stderr=subprocess.DEVNULL)):.0f} MB"
        )
    contenders = {"by hand": plain_pass(), "predict_table": dubito.load(file).predict_table}
    times = {name: [] for name in contenders}
    for _ in range(6):
        for name, run in contenders.items():
            start = time.perf_counter()
            run(texts[500:])
            times[name].append(time.perf_counter() - start)
    for name, each in times.items():
        print(f"{name}: {median(each[1:]):.2f} s for 500 texts")


def bare(file: str, port: int) -> None:
    """The route that one would write by hand."""
    import uvicorn
    from fastapi import FastAPI

    import dubito

    app, model = FastAPI(), dubito.load(file)

    @app.post("/predict")
    async def predict(request: dict) -> dict:
        return {"rows": model.predict_table(pd.DataFrame(request["rows"])).to_dict("records")}

    uvicorn.run(app, port=port, log_level="warning", access_log=False)


@contextmanager
def serving(command: list) -> Iterator[tuple[int, int]]:
    """The port and the process's number, once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with subprocess.Popen([sys.executable, *command, str(port)]) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield port, process.pid
        finally:
            process.terminate()


def load(port: int, bodies: list[str], clients: int, expected: list[dict]) -> dict[str, float]:
    """Each client keeps its connection. Every answer is checked."""

    def client(first: int) -> list[float]:
        connection, waits = http.client.HTTPConnection("127.0.0.1", port), []
        for place in range(first, len(bodies), clients):
            start = time.perf_counter()
            connection.request(
                "POST", "/predict", bodies[place], {"Content-Type": "application/json"}
            )
            response = connection.getresponse()
            answer = json.loads(response.read())
            waits.append(time.perf_counter() - start)
            assert (response.status, answer["rows"]) == (200, [expected[place % len(expected)]])
        return waits

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        waits = 1000 * np.concatenate([*pool.map(client, range(clients))])
    rate = len(bodies) / (time.perf_counter() - start)
    return {"a second": rate, "median ms": np.median(waits), "99% ms": np.quantile(waits, 0.99)}


def megabytes(process: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1024


def server(data: Path, folder: Path) -> None:
    import dubito

    train, test = (pd.read_csv(data / "tables/diamonds" / f"{p}.csv") for p in ("train", "test"))
    model, file = dubito.Regressor().fit(train.drop(columns="price"), train["price"]), folder / "m"
    model.save(file)
    rows = test.drop(columns="price")[:500].to_dict("records")
    expected = [model.predict_table([row]).to_dict("records")[0] for row in rows]
    bodies, found = [json.dumps({"rows": [row]}) for row in rows], []
    by_hand = [__file__, "--data-dir", data, "--bare", file]
    with serving(["-m", "dubito", "serve", file, "--port"]) as own, serving(by_hand) as other:
        for _ in range(4):
            for clients in (1, CLIENTS):
                for name, (port, _) in {"dubito serve": own, "bare": other}.items():
                    found.append(
                        {"clients": clients, "server": name} | load(port, bodies, clients, expected)
                    )
        print(pd.DataFrame(found[4:]).groupby(["clients", "server"]).median().round(1))
        before = megabytes(own[1])
        load(own[0], bodies * 20, CLIENTS, expected)
        print(f"Over 10,000 more requests: {before:.1f} to {megabytes(own[1]):.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["transformer", "server"])
    parser.add_argument("--data-dir", type=Path, required=True, help="holds tables/ and text/")
    parser.add_argument("--memory", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--bare", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if given.memory:
        return memory(given.memory[0], given.data_dir, given.memory[1])
    if given.bare:
        return bare(given.bare[0], int(given.bare[1]))
    with tempfile.TemporaryDirectory() as folder:
        for part in given.parts:
            {"transformer": transformer, "server": server}[part](given.data_dir, Path(folder))
    return None


if __name__ == "__main__":
    main()
