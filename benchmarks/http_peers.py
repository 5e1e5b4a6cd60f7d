"""The two apps that /v1/decide is measured against. `python -m benchmarks.http_peers NAME PORT` runs one."""

import os
import sys
import uuid

import numpy as np
import redis.asyncio
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

_UVICORN_OPTIONS = {
    "loop": "uvloop",
    "http": "httptools",
    "ws": "none",
    "lifespan": "off",
    "access_log": False,
    "log_config": None,
    "proxy_headers": False,
    "server_header": False,
    "timeout_keep_alive": 75,
}
_CONSTANT = b'{"decisions":[{"arm":"blue"}]}'
_HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(_CONSTANT))]


async def constant(_scope, _receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
    await send({"type": "http.response.body", "body": _CONSTANT})


class Ask(BaseModel):
    experiment: str


class Answer(BaseModel):
    impression_id: str
    experiment: str
    arm: str


def sampling() -> FastAPI:
    """One round trip to Redis and one Beta draw per arm. It works out no propensity, and publishes nothing."""
    app, rng = FastAPI(), np.random.default_rng()
    client = redis.asyncio.from_url(os.environ["STREAM_BANDIT_REDIS_URL"])
    namespace = os.environ["STREAM_BANDIT_NAMESPACE"]

    @app.post("/v1/decide")
    async def decide(ask: Ask) -> Answer:
        alpha, beta = np.frombuffer(await client.get(f"{namespace}:peer:{ask.experiment}")).reshape(2, -1)
        arm = rng.beta(alpha, beta).argmax()
        return Answer(impression_id=uuid.uuid4().hex, experiment=ask.experiment, arm=f"arm-{arm}")

    return app


if __name__ == "__main__":
    app = constant if sys.argv[1] == "constant" else sampling()
    uvicorn.run(app, port=int(sys.argv[2]), **_UVICORN_OPTIONS)
