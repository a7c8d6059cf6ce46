"""`dubito serve`, over a socket on this machine."""

import base64
import http.client
import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import ENV
from tiny_backbones import picture_files, sentences

import dubito as library
from dubito.serving.http.app import MOST_BYTES
from dubito.serving.http.rows import BadRequest, RowReader


@pytest.fixture(scope="module")
def server(home):
    command = [
        sys.executable,
        "-m",
        "dubito",
        "serve",
        home[0] / "model",
        "--port",
        "0",
        "--quantile",
        "0.8",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ENV) as process:
        try:
            first = process.stderr.readline()
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)\.", first)[1])
            yield SimpleNamespace(port=port, model=library.load(home[0] / "model"))
        finally:
            process.terminate()
        assert process.stderr.read() == ""  # So no row went to the log.


def ask(server, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    body = body if body is None or isinstance(body, bytes) else json.dumps(body)
    connection.request("GET" if body is None else "POST", path, body)
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    return response.status, text if path in ("/metrics", "/docs") else json.loads(text)


def records(table):
    return json.loads(table.to_json(orient="records", date_format="iso"))


@pytest.mark.filterwarnings("ignore")
def test_many_clients_at_once_each_get_the_answers_of_predict_table(server, houses):
    tables = [houses(1 + seed % 3, seed) for seed in range(50)]
    with ThreadPoolExecutor(50) as clients:
        replies = list(clients.map(lambda t: ask(server, "/predict", {"rows": records(t)}), tables))
    for table, (status, reply) in zip(tables, replies, strict=True):
        assert status == 200
        expected = server.model.predict_table(table, quantiles=[0.8])
        pd.testing.assert_frame_equal(pd.DataFrame(reply["rows"]), expected)


def figures(server):
    families = text_string_to_metric_families(ask(server, "/metrics")[1])
    return {sample.name: sample.value for family in families for sample in family.samples}


def test_notes_and_figures_tell_of_unfamiliar_rows(server, houses):
    before, rows = figures(server), records(houses(4).assign(town=["Oslo", "Secretville"] * 2))
    reply = ask(server, "/predict", {"rows": rows, "level": 0.99999})[1]
    assert [row["unfamiliar"] for row in reply["rows"]] == [False, True] * 2
    assert reply["rows"][0]["upper"] is None
    assert all(
        any(word in note for note in reply["notes"]) for word in ("Secretville", "unbounded")
    )
    after = figures(server)
    rows, unfamiliar = "dubito_rows_total", "dubito_unfamiliar_rows_total"
    assert (after[rows] - before[rows], after[unfamiliar] - before[unfamiliar]) == (4, 2)
    assert after["dubito_unfamiliar_share"] == after[unfamiliar] / after[rows]
    assert ask(server, "/health") == (200, {"status": "ok"})


def test_the_openapi_page_knows_the_columns(server):
    operation = ask(server, "/openapi.json")[1]["paths"]["/predict"]["post"]
    request, response = (
        each["content"]["application/json"]
        for each in (operation["requestBody"], operation["responses"]["200"])
    )
    assert request["schema"]["properties"]["rows"]["items"]["required"] == ["size", "town", "sold"]
    (row,) = ask(server, "/predict", request["example"])[1]["rows"]
    assert list(row) == list(response["schema"]["properties"]["rows"]["items"]["properties"])
    assert "/openapi.json" in ask(server, "/docs")[1]


@pytest.mark.parametrize(
    ("column", "value", "cure"),
    [
        ("size", "large", "Give a number, or null"),
        ("size", [1], "Give a number"),
        ("size", 10**400, "too large"),
        ("sold", "soon", "Give a date"),
        ("town", ..., "is missing"),
    ],
)
def test_a_bad_row_is_named_with_its_column_and_the_cure(server, houses, column, value, cure):
    rows = records(houses(3))
    rows[1] = {name: cell for name, cell in (rows[1] | {column: value}).items() if cell is not ...}
    status, reply = ask(server, "/predict", {"rows": rows})
    assert (status, reply["row"], reply["column"]) == (422, 1, column)
    assert re.search(f"row 1, .*'{column}'.*{cure}", reply["detail"])


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"size,town", 400),
        (b"[" * 100_000, 400),
        (b"\xff", 400),
        ([], 422),
        ({"rows": []}, 422),
        ({"rows": "/etc/hostname"}, 422),
        ({"rows": ["a"]}, 422),
        ({"rows": [{}], "level": "high"}, 422),
        ({"rows": [{}], "levle": 0.5}, 422),
        ({"rows": [{}] * 10_001}, 413),
    ],
    ids=range(10),
)
def test_a_bad_request_gets_a_message(server, body, status):
    found, reply = ask(server, "/predict", body)
    assert (found, len(reply["detail"]) > 20) == (status, True)


@pytest.mark.parametrize("states_its_size", [True, False])
def test_a_large_body_is_refused_before_its_end(server, states_its_size):
    size = MOST_BYTES + 1
    rest = f"Content-Length: {size}\r\n\r\n"
    if not states_its_size:
        rest = f"Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n" + " " * size
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as client:
        client.sendall(f"POST /predict HTTP/1.1\r\nHost: a\r\n{rest}".encode())
        assert client.recv(100).startswith(b"HTTP/1.1 413")


def test_a_port_in_use_is_one_message(dubito, server, home):
    status, _, notes = dubito("serve", home[0] / "model", "--port", server.port)
    assert (status, "Give another --host or --port" in notes) == (2, True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["backbone", "pixels", "table"])
def test_images_come_as_bytes_and_never_by_path(form, tmp_path):
    paths, y = picture_files(tmp_path, 30)
    X = (
        pd.DataFrame({"image": [*map(str, paths)], "note": sentences(30)[0]})
        if form == "table"
        else paths
    )
    backbone = None if form == "pixels" else "auto"
    model = library.Classifier(method="single", epochs=1, backbone=backbone).fit(X, y)
    reader = RowReader.of(model.dubito_model_.inputs, {})
    row = {"image": base64.b64encode(paths[0].read_bytes()).decode(), "note": sentences(30)[0][0]}
    assert model.predict_proba(reader([row])) == pytest.approx(model.predict_proba(X[:1]), abs=1e-6)
    assert len(model.predict_table(reader([reader.example]))) == 1
    for text in (str(paths[0]), paths[0].as_uri(), base64.b64encode(b"no").decode()):
        with pytest.raises(BadRequest, match=r"row 1.*'image'.*opens no path or URL"):
            reader([row, row | {"image": text}])


def test_a_saved_probability_has_limits_and_half_an_emoji_is_text():
    log = pd.DataFrame({"p": [0.2, 0.7] * 10, "town": [*"aabb"] * 5})
    model = library.wrap(columns="p").calibrate(log, [0, 1] * 10).dubito_model_
    reader = RowReader.of(model.inputs, {"p": (0, 1)})
    assert reader([{"p": 0.5, "town": "a\ud83d"}])["town"].tolist() == ["a?"]
    with pytest.raises(BadRequest, match=r"row 0, .*'p' holds '30'. Give a number from 0 to 1"):
        reader([{"p": 30, "town": "a"}])
