"""The body and the options of an HTTP request, as values."""

from http import HTTPStatus

import msgspec
from aiohttp import web

from kubedevice.apiserver import protobuf
from kubedevice.apiserver.admission import Write
from kubedevice.apiserver.catalog import Address
from kubedevice.apiserver.refusals import Refusal, bad_request
from kubedevice.apiserver.registry import DeleteOptions
from kubedevice.apiserver.selection import Selection, select
from kubedevice.model.meta import Json
from kubedevice.model.problems import quoted

MAX_BODY_BYTES = 3 << 20
MAX_NESTING = 100


async def read_object(request: web.BaseRequest) -> Json:
    """The body of a create or an update, or the options of a delete."""
    if request.content_type == protobuf.MEDIA_TYPE:
        try:
            return protobuf.decode_body(await request.content.read())
        except ValueError as error:
            raise bad_request(str(error)) from None
    if "Content-Type" in request.headers and request.content_type != "application/json":
        raise unsupported_media_type(request, ["application/json"])
    return await read_json(request)


async def read_json(request: web.BaseRequest) -> Json:
    body = bytearray()
    while chunk := await request.content.readany():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            message = f"the body is larger than the limit of {MAX_BODY_BYTES} bytes"
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "RequestEntityTooLarge", message)
    try:
        value = msgspec.json.decode(body, type=Json)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise bad_request(f"the body is not a JSON object: {error}") from None
    if body.count(b"{") + body.count(b"[") > MAX_NESTING and _too_deep(value):
        # Once stored, it could exhaust the stack of whoever lists its kind.
        raise bad_request(f"the body is nested more than {MAX_NESTING} deep")
    return value


def _too_deep(value: Json) -> bool:
    level: list[Json | list[object]] = [value]
    for _ in range(MAX_NESTING):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [member for each in members for member in each if isinstance(member, dict | list)]
        if not level:
            return False
    return True


def unsupported_media_type(request: web.BaseRequest, supported: list[str]) -> Refusal:
    message = f"the body is {request.content_type}, but must be {' or '.join(supported)}"
    return Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message)


async def read_delete_options(request: web.BaseRequest) -> DeleteOptions:
    if not request.body_exists:
        return DeleteOptions(grace_period_seconds=number(request, "gracePeriodSeconds"))
    try:
        return msgspec.convert(await read_object(request), DeleteOptions)
    except msgspec.ValidationError as error:
        raise bad_request(f"the body is not DeleteOptions: {error}") from None


def write_of(request: web.BaseRequest, address: Address) -> Write:
    return Write(
        *address,
        dry_run=bool(_choice(request, "dryRun", "All")),
        field_validation=_choice(request, "fieldValidation", "Ignore", "Warn", "Strict") or "Warn",
    )


def selection_of(request: web.BaseRequest, address: Address) -> Selection:
    query = request.query
    return select(address.resource, address.namespace, query.get("fieldSelector", ""), query.get("labelSelector", ""))


def flag(request: web.BaseRequest, name: str) -> bool:
    return request.query.get(name, "false").lower() not in ("false", "0")


def number(request: web.BaseRequest, name: str) -> int | None:
    text = request.query.get(name)
    if text and not (text.isdecimal() and len(text) < 20):
        raise bad_request(f"{name} must be a whole number, not {quoted(text)}")
    return int(text) if text else None


def _choice(request: web.BaseRequest, name: str, *choices: str) -> str:
    text = request.query.get(name, "")
    if text not in ("", *choices):
        raise bad_request(f"{name} must be {' or '.join(choices)}, not {quoted(text)}")
    return text
