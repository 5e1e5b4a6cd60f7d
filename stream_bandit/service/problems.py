"""Errors as RFC 9457 problem documents."""

import re
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from stream_bandit.errors import BanditError, InvalidInput, Unavailable, field_path
from stream_bandit.experiments.changes import IncompatibleChange, UnknownExperiment
from stream_bandit.experiments.history import Conflict
from stream_bandit.experiments.typos import UnknownArm

MEDIA_TYPE = "application/problem+json"

_STATUSES = {
    UnknownExperiment: 404,
    UnknownArm: 404,
    Conflict: 409,
    IncompatibleChange: 409,
    InvalidInput: 422,
    Unavailable: 503,
}
_FIELD = re.compile(r"([^\s:]+): ")


class Problem(msgspec.Struct, omit_defaults=True):
    """`field` is the first wrong field or header, where there is one."""

    type: str
    title: str
    status: int
    detail: str
    field: str | None = None


def problem_response(error: Exception) -> Response:
    headers: Mapping[str, str] | None = None
    if isinstance(error, RequestValidationError):
        problems = (f"{field_path(one['loc'][1:]) or 'body'}: {one['msg']}" for one in error.errors())
        status, detail = 422, "; ".join(problems)
    elif isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, BanditError):
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)
        detail, headers = str(error), {"Retry-After": "1"} if status == 503 else None
    else:
        status, detail = 500, "the request failed; the service's log says why"
    field = named[1] if status < 500 and (named := _FIELD.match(detail)) else None
    detail = detail.encode(errors="backslashreplace").decode()
    problem = Problem("about:blank", HTTPStatus(status).phrase, status, detail, field)
    return Response(msgspec.json.encode(problem), status, headers, MEDIA_TYPE)
