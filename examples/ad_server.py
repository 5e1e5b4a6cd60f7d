"""A small ad server that decides in process. From the repository's root:

stream-bandit apply examples/experiments.yaml
uvicorn examples.ad_server:app --port 8080
"""

from contextlib import asynccontextmanager, suppress
from html import escape

from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from stream_bandit import BanditError, Decider, Publisher

HOUSE_AD = '<a href="/shop">Visit our shop</a>'


@asynccontextmanager
async def connect(_app: FastAPI):
    with Decider() as decider, Publisher() as publisher:
        yield {"decider": decider, "publisher": publisher}


app = FastAPI(lifespan=connect)


@app.get("/", response_class=HTMLResponse)
def page(request: Request, visitor: str | None = None) -> str:
    try:
        decision = request.state.decider.decide("shop-banner", unit=visitor)
        request.state.publisher.impression(decision)
    except BanditError:
        return HOUSE_AD
    return f'<a href="/click/{decision.impression_id}">{escape(decision.payload["headline"])}</a>'


@app.get("/click/{impression_id}")
def click(request: Request, impression_id: str) -> RedirectResponse:
    # The visitor reaches the shop even if the click cannot be reported.
    with suppress(BanditError):
        request.state.publisher.click(impression_id)
    return RedirectResponse("/shop")


@app.get("/shop", response_class=HTMLResponse)
def shop() -> str:
    return "Welcome."
