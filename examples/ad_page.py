"""A page with two ads, which report their own impressions and clicks. docs/links.md says how to run it."""

from contextlib import asynccontextmanager
from html import escape

from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse

from stream_bandit import BanditError, Decider, Decision

PAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
  body {{ font: 1.1rem/1.5 system-ui; max-width: 40rem; margin: 2rem auto; padding: 0 1rem }}
  .ad {{ display: grid; padding: 1.5rem; border-radius: 0.5rem; color: white; text-decoration: none }}
</style>
<main><h1>{title}</h1>{body}</main>
</html>"""
AD = """
<a class="ad" href="{click_url}" rel="sponsored nofollow" style="background: {colour}">
  <small>Advertisement</small> <strong>{headline}</strong> {text}
</a>
<img src="{impression_url}" width="1" height="1" alt="">"""


@asynccontextmanager
async def connect(_app: FastAPI):
    with Decider() as decider:
        yield {"decider": decider}


app = FastAPI(lifespan=connect, default_response_class=HTMLResponse)


@app.get("/")
def article(request: Request) -> HTMLResponse:
    try:
        decisions = request.state.decider.decide_many("article-ads", slots=2, placement="article")
    except BanditError:
        decisions = []
    body = "<p>The path leaves the harbour, and climbs for an hour.</p>" + "".join(map(ad, decisions))
    # A cached page would show one decision many times, and it would count once.
    return HTMLResponse(
        PAGE.format(title="A walk by the sea", body=body), headers={"Cache-Control": "no-store"}
    )


@app.get("/shop/{product}")
def shop(product: str) -> str:
    return PAGE.format(title=f"Shop for {escape(product)}", body='<a href="/">Back to the article</a>')


def ad(decision: Decision) -> str:
    if not decision.click_url:
        return "<p>Set STREAM_BANDIT_LINK_KEYS to see an ad here.</p>"
    fields = decision.payload | {"click_url": decision.click_url, "impression_url": decision.impression_url}
    return AD.format_map({name: escape(text) for name, text in fields.items()})
