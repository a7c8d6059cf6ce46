"""`dubito serve`."""

import socket
from functools import partial
from pathlib import Path

import uvicorn

from dubito.cli.console import say
from dubito.cli.predicting import Asked, open_model, policy_of
from dubito.errors import DubitoError
from dubito.model.predict_table import TablePredictor
from dubito.serving.http.app import create_app


def run(path: Path, host: str, port: int, asked: Asked, device: str) -> None:
    model = open_model(path, device, asked.by_class)
    model.check_not_dense("serve")
    policy = policy_of(model, asked.deciding)
    predictor_at = partial(
        TablePredictor, model, quantiles=asked.quantiles, policy=policy, explain=asked.explain
    )
    app = create_app(model, predictor_at, asked.level)
    with _listening(host, port) as listener:
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        say(f"Serving {path} at {address}. POST rows to /predict; /docs describes them.")
        # A line for each request could hold whatever a client puts in its address.
        config = uvicorn.Config(app, log_level="warning", access_log=False)
        uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise DubitoError(
            f"Cannot listen at {host} on port {port} ({error.strerror}). Give another --host or "
            "--port."
        ) from None
    # asyncio sets this only on sockets of its own. Without it, each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
