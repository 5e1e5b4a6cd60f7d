"""Routes that read and change experiments."""

import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec
from fastapi import Depends, FastAPI, Header, Query, Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import Scope

from stream_bandit.analysis.reading import read_report
from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.experiments.changes import UnknownExperiment, parse_arm, parse_experiment, with_arm
from stream_bandit.experiments.definition import Arm, Experiment, StoredExperiment
from stream_bandit.operations.apply import (
    Precondition,
    apply_experiments,
    archive_experiment,
    update_experiment,
)
from stream_bandit.service.bodies import decode_body
from stream_bandit.service.openapi import gives, reference, takes
from stream_bandit.service.worker import Worker
from stream_bandit.store.experiments import read_experiment, watch_experiments

_OBJECT = msgspec.json.Decoder(dict[str, Any])
_Handler = Callable[..., Response | Awaitable[Response]]


class _NamedRoute(APIRoute):
    """Matches the path before it is decoded, so that a name may hold a slash, as %2F."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, found = super().matches({**scope, "path": scope["raw_path"].decode("latin-1")})
        if found:
            found["path_params"] = {key: unquote(value) for key, value in found["path_params"].items()}
        return match, found


async def _read_fields(request: Request) -> dict[str, Any]:
    return decode_body(_OBJECT, await request.body())


async def _read_precondition(
    if_match: Annotated[str | None, Header(description="Change it only if it still has this ETag.")] = None,
    if_none_match: Annotated[str | None, Header(description="`*` creates, and never replaces.")] = None,
) -> Precondition:
    def check(stored: StoredExperiment | None) -> None:
        if if_match is not None and not _is_among(stored, if_match):
            raise HTTPException(412, "If-Match: the experiment has changed; read it again")
        if if_none_match is not None and _is_among(stored, if_none_match):
            raise HTTPException(412, "If-None-Match: the experiment exists")

    return check


_Fields = Annotated[dict[str, Any], Depends(_read_fields)]
_Precondition = Annotated[Precondition, Depends(_read_precondition)]


def add_routes(api: FastAPI, worker: Worker) -> None:
    store = worker.store
    # Kept, so that a list parses only the definitions that have changed since the last one.
    watcher, listing = watch_experiments(store), threading.Lock()

    def route(method: str, path: str, **options: Any) -> Callable[[_Handler], None]:
        options = {"responses": {200: gives(reference(Experiment))}, "tags": ["experiments"]} | options
        return lambda handler: api.router.add_api_route(
            f"/v1/experiments{path}", handler, methods=[method], route_class_override=_NamedRoute, **options
        )

    def serve_at_once() -> None:
        # The change is stored whatever happens here, and the next refresh would bring it.
        with suppress(BanditError):
            worker.snapshots.refresh()

    @route("GET", "", responses={})
    def list_experiments(
        archived: Annotated[bool, Query(description="List the archived ones.")] = False,
    ) -> Response:
        """Definitions, by name, under `experiments`: what `apply` reads."""
        with listing:
            watcher.refresh()
        listed = (stored for _, stored in sorted(watcher.current.items()) if stored.archived == archived)
        definitions = ",".join(stored.definition.model_dump_json() for stored in listed)
        return Response(f'{{"experiments":[{definitions}]}}', media_type="application/json")

    @route("GET", "/{name}")
    def get_experiment(name: str) -> Response:
        """The definition, with its version as the ETag."""
        stored = read_experiment(store, name)
        if stored is None or stored.archived:
            raise UnknownExperiment(name)
        return _respond(stored)

    @route("GET", "/{name}/report", responses={})
    async def report(name: str) -> Response:
        """Results per arm and the verdict: the same as `stream-bandit report --json`."""
        return Response((await worker.aside.answer(read_report, name)).json, media_type="application/json")

    @route("PUT", "/{name}", openapi_extra=takes(reference(Experiment)))
    def put_experiment(
        name: str,
        fields: _Fields,
        precondition: _Precondition,
        reset: Annotated[bool, Query(description="Start again from no counts.")] = False,
    ) -> Response:
        """Creates (201), replaces or restores it. Pauses that the body does not mention are kept."""
        wanted = parse_experiment({"name": name} | fields)
        if wanted.name != name:
            raise InvalidInput("name: differs from the name in the path")
        grace, resets = worker.settings.grace, [name] * reset
        [change] = apply_experiments(store, [wanted], grace, resets, precondition=precondition)
        serve_at_once()
        return _respond(change.after, 201 if change.action in ("created", "restored") else 200)

    @route("DELETE", "/{name}", status_code=204, responses={})
    def delete_experiment(name: str, precondition: _Precondition) -> Response:
        """Archives it: it is no longer served, and its counts are kept."""
        archive_experiment(store, name, precondition)
        serve_at_once()
        return Response(status_code=204)

    @route("PATCH", "/{name}/arms/{arm}", openapi_extra=takes(_arm_fields_schema()))
    def patch_arm(name: str, arm: str, fields: _Fields, precondition: _Precondition) -> Response:
        """Adds an arm, or changes the given fields of one."""
        if parse_arm({"name": arm} | fields).name != arm:
            raise InvalidInput("name: an arm is known by its name, for good; add another arm instead")
        stored = update_experiment(store, name, lambda current: with_arm(current, arm, fields), precondition)
        serve_at_once()
        return _respond(stored)


def _respond(stored: StoredExperiment, status: int = 200) -> Response:
    headers = {"ETag": f'"{stored.version}"'}
    return Response(stored.definition.model_dump_json(), status, headers, "application/json")


def _is_among(stored: StoredExperiment | None, etags: str) -> bool:
    # A proxy that compresses the answer marks its ETag as weak.
    versions = {etag.strip().removeprefix("W/").strip('"') for etag in etags.split(",")}
    return stored is not None and not stored.archived and not versions.isdisjoint({"*", stored.version})


def _arm_fields_schema() -> dict[str, Any]:
    properties = Arm.model_json_schema(ref_template="#/components/schemas/{model}")["properties"]
    del properties["name"]
    return {"type": "object", "properties": properties, "examples": [{"paused": True}]}
