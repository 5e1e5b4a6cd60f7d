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

from stream_bandit.analysis.reading import find_experiment, read_report
from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.experiments.changes import (
    UnknownExperiment,
    parse_arm,
    parse_experiment,
    with_arm,
    without_arm,
)
from stream_bandit.experiments.definition import Arm, Experiment, StoredExperiment
from stream_bandit.experiments.history import Author, History
from stream_bandit.experiments.typos import UnknownArm, with_patched_arm
from stream_bandit.operations.apply import Change, Editor, Precondition
from stream_bandit.service.messages import decode_body
from stream_bandit.service.openapi import gives, reference, takes
from stream_bandit.service.worker import Worker
from stream_bandit.store.experiments import read_experiment, watch_experiments
from stream_bandit.store.history import KEPT_CHANGES, read_history

_OBJECT = msgspec.json.Decoder(dict[str, Any])
_Handler = Callable[..., Response | Awaitable[Response]]


class _NamedRoute(APIRoute):
    """Matches the path before it is decoded, so that a name may hold a slash, as %2F."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, found = super().matches({**scope, "path": scope["raw_path"].decode("latin-1")})
        if found:
            found["path_params"] = {key: unquote(value) for key, value in found["path_params"].items()}
        return match, found


async def _read_body(request: Request) -> bytes:
    return await request.body()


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


async def _make_editor(
    request: Request, precondition: Annotated[Precondition, Depends(_read_precondition)]
) -> Editor:
    worker: Worker = request.app.state.worker
    author = Author(request.user.name, "http")
    return Editor(worker.store, worker.settings.grace, author, precondition=precondition)


_Editor = Annotated[Editor, Depends(_make_editor)]


def add_routes(api: FastAPI, worker: Worker) -> None:
    store = worker.store
    api.state.worker = worker
    # Kept, so that a list parses only the definitions that have changed since the last one.
    watcher, listing = watch_experiments(store), threading.Lock()

    def route(method: str, path: str, **options: Any) -> Callable[[_Handler], None]:
        options = {"responses": {200: gives(reference(Experiment))}, "tags": ["experiments"]} | options
        return lambda handler: api.router.add_api_route(
            f"/v1/experiments{path}", handler, methods=[method], route_class_override=_NamedRoute, **options
        )

    def served(change: Change, status: int = 200) -> Response:
        # The change is stored whatever happens here, and the next refresh would bring it.
        with suppress(BanditError):
            worker.snapshots.refresh()
        return Response(status_code=204) if status == 204 else _respond(change.after, status)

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
        return Response(
            (await worker.report_process.answer(read_report, name)).json, media_type="application/json"
        )

    @route("GET", "/{name}/history", responses={})
    def history(
        name: str,
        last: Annotated[int, Query(ge=1, le=KEPT_CHANGES, description="Only the newest.")] = KEPT_CHANGES,
    ) -> Response:
        """Who changed it, when and how, oldest first: the same as `stream-bandit history --json`."""
        find_experiment(store, name)
        return Response(
            msgspec.json.encode(History(read_history(store, name, last))), media_type="application/json"
        )

    @route("POST", "/{name}/revert")
    def revert(
        name: str,
        editor: _Editor,
        body: Annotated[bytes, Depends(_read_body)],
        to: Annotated[str | None, Query(description="The version to go back to.")] = None,
    ) -> Response:
        """Undoes the last change, or goes back to a version."""
        # To pass over a version in the body would undo another change than was meant.
        if body and decode_body(_OBJECT, body):
            raise InvalidInput("body: this route takes none; give a version as `?to=`")
        return served(editor.revert(name, to))

    @route("PUT", "/{name}", openapi_extra=takes(reference(Experiment)))
    def put_experiment(
        name: str,
        fields: _Fields,
        editor: _Editor,
        reset: Annotated[bool, Query(description="Start again from no counts.")] = False,
    ) -> Response:
        """Creates (201), replaces or restores it. Pauses that the body does not mention are kept."""
        wanted = parse_experiment({"name": name} | fields)
        if wanted.name != name:
            raise InvalidInput("name: differs from the name in the path")
        [change] = editor.apply([wanted], [name] * reset)
        return served(change, 201 if change.action in ("created", "restored") else 200)

    @route("DELETE", "/{name}", status_code=204, responses={})
    def delete_experiment(name: str, editor: _Editor) -> Response:
        """Archives it: it is no longer served, and its counts are kept."""
        return served(editor.set_archived(name, True), 204)

    @route("PATCH", "/{name}/arms/{arm}", openapi_extra=takes(_arm_fields_schema()))
    def patch_arm(name: str, arm: str, fields: _Fields, editor: _Editor) -> Response:
        """Changes the given fields of an arm. One that is not listed is added, unless its name looks like a typo."""
        _check_arm(arm, fields)
        return served(editor.update(name, lambda current: with_patched_arm(current, arm, fields)))

    @route("PUT", "/{name}/arms/{arm}", openapi_extra=takes(_arm_fields_schema()))
    def put_arm(name: str, arm: str, fields: _Fields, editor: _Editor) -> Response:
        """Adds an arm (201) or replaces one. A pause that the body does not mention is kept."""
        whole = _check_arm(arm, fields).model_dump(exclude={"paused"} - fields.keys())
        change = editor.update(name, lambda current: with_arm(current, arm, whole))
        return served(change, 200 if change.before and arm in change.before.definition.arms_by_name else 201)

    @route("DELETE", "/{name}/arms/{arm}")
    def delete_arm(name: str, arm: str, editor: _Editor) -> Response:
        """Takes an arm off the list. Its counts stay."""

        def remove(current: Experiment) -> Experiment:
            if arm not in current.arms_by_name:
                raise UnknownArm(arm)
            return without_arm(current, arm)

        return served(editor.update(name, remove))


def _check_arm(name: str, fields: dict[str, Any]) -> Arm:
    if (arm := parse_arm({"name": name} | fields)).name != name:
        raise InvalidInput("name: an arm is known by its name, for good; add another arm instead")
    return arm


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
