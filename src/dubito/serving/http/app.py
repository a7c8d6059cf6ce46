"""The web application.

One thread predicts, a request at a time. So the event loop always answers `/health`, and a
request's warnings become its own notes. They never reach the log, since they may quote its rows.
"""

import asyncio
import json
import logging
import math
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

import dubito
from dubito.errors import DubitoError, listed
from dubito.model.model import Model
from dubito.model.predict_table import TablePredictor
from dubito.model.wrapping.sources import SavedPredictions
from dubito.process import taking_turns
from dubito.serving.http import metrics
from dubito.serving.http.rows import A_PROBABILITY, ANY_NUMBER, SHAPE, BadRequest, RowReader
from dubito.serving.http.schema import operation
from dubito.storage.records import walk

MOST_BYTES = 16 * 2**20

_log = logging.getLogger("uvicorn.error")


class _Reply(NamedTuple):
    status: int
    content: dict[str, Any]
    rows: int = 0
    unfamiliar: int = 0

    @classmethod
    def refusing(cls, error: BadRequest) -> "_Reply":
        return cls(error.status, {"detail": str(error), "row": error.row, "column": error.column})


@dataclass(frozen=True)
class _Service:
    reader: RowReader
    predictor_at: Callable[[float], TablePredictor]
    level: float

    def reply(self, body: bytes) -> _Reply:
        try:
            table, notes = self.answers(_parsed(body))
        except DubitoError as error:
            return _Reply.refusing(self.reader.explained(error))
        except Exception as error:
            # Neither its message nor its traceback is logged, since they may quote a row.
            _log.error("Predicting failed with a %s.", type(error).__name__)
            detail = f"Predicting failed ({type(error).__name__}: {error}). Please report this."
            return _Reply(500, {"detail": detail})
        columns = [[*map(_plain, column.tolist())] for _, column in table.items()]
        rows = [dict(zip(table, cells, strict=True)) for cells in zip(*columns, strict=True)]
        return _Reply(
            200, {"rows": rows, "notes": notes}, len(rows), int(table["unfamiliar"].sum())
        )

    def answers(self, request: dict[str, Any]) -> tuple[pd.DataFrame, list[str]]:
        with taking_turns(), warnings.catch_warnings(record=True, action="always") as caught:
            predictor = self.predictor_at(request.get("level", self.level))
            table = predictor.whole_table(self.reader(request["rows"]))
            notes = [*predictor.notes()]
            notes += predictor.warnings("Label some of these, and run dubito calibrate.")
        # The predictor's own notes tell of the columns.
        said = (each for each in caught if each.category is UserWarning)
        return table, [*dict.fromkeys([*notes, *(str(each.message) for each in said)])]


def create_app(
    model: Model, predictor_at: Callable[[float], TablePredictor], level: float
) -> FastAPI:
    """`predictor_at` gives a new predictor for a level, and `level` is the usual one."""
    saved = (name for source in walk(model.predictor, SavedPredictions) for name in source.columns)
    limits = A_PROBABILITY if len(model.likelihood.labels) else ANY_NUMBER
    service = _Service(
        RowReader.of(model.inputs, dict.fromkeys(saved, limits)), predictor_at, level
    )
    worker, counts = ThreadPoolExecutor(1), metrics.Metrics()
    # This also loads any backbone, so that a healthy server is a ready one.
    example, _ = worker.submit(service.answers, {"rows": [service.reader.example]}).result()
    app = FastAPI(title="dubito", version=dubito.__version__, redoc_url=None)

    @app.post("/predict", openapi_extra=operation(service.reader, example, MOST_BYTES))
    async def predict(request: Request) -> Response:
        """Each row's answer, its doubt and its flag: the columns of `predict_table`."""
        start, headers = time.perf_counter(), {}
        try:
            body = await _body(request)
            reply = await asyncio.wrap_future(worker.submit(service.reply, body))
        except BadRequest as error:
            reply, headers = _Reply.refusing(error), {"Connection": "close"}
        counts.add(reply.status, time.perf_counter() - start, reply.rows, reply.unfamiliar)
        content = json.dumps(reply.content, default=str)
        return Response(content, reply.status, headers, "application/json")

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Whether the server is ready."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def figures() -> Response:
        """For Prometheus: requests, their times, and the share of unfamiliar rows."""
        return Response(counts.text(), media_type=metrics.CONTENT_TYPE)

    return app


async def _body(request: Request) -> bytes:
    """One that states too large a size is not read, and one that states none only so far."""
    too_large = f"The request has over {MOST_BYTES:,} bytes. Send fewer rows at a time."
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise BadRequest(too_large, 413)
    body = bytearray()
    try:
        async for part in request.stream():
            body += part
            if len(body) > MOST_BYTES:
                raise BadRequest(too_large, 413)
    except ClientDisconnect:
        raise BadRequest("The request was cut off. Send it again.", 400) from None
    return bytes(body)


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"The body is no JSON ({error}). {SHAPE}", 400) from None
    if not isinstance(request, dict) or "rows" not in request:
        raise BadRequest(f"The request has no rows. {SHAPE}")
    if unknown := request.keys() - {"rows", "level"}:
        raise BadRequest(f"A request has rows and a level, and no {listed(unknown)}. Leave it out.")
    return request


def _plain(value: Any) -> Any:
    """JSON has no infinity, so the end of an unbounded interval is null."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
