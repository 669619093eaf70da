"""Builds the HTTP request for a call's arguments. Whatever they hold, it stays beneath the base URL."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from sutler.connectors.openapi.bodies import Uploads, encode_body, form_pairs
from sutler.connectors.openapi.document import Document
from sutler.connectors.openapi.operations import FORM, JSON, VARIABLE, Operation, Parameter
from sutler.connectors.openapi.schemas import Schemas
from sutler.connectors.openapi.styles import (
    Pairs,
    as_pairs,
    as_text,
    escaped,
    header_value,
    lightly_escaped,
    query_string,
    spelled,
    verbatim,
)
from sutler.core.data import Json, dumps, mapping, sequence
from sutler.core.tools import bad_argument
from sutler.net.addresses import leaves_its_folder
from sutler.net.body import essence, is_json

PATH_CHARACTERS = "/:@!$&'()*+,;=%"


class Request(msgspec.Struct):
    """The HTTP request for a call, before credentials are added."""

    method: str
    address: str  # without the query
    query: list[str] = []
    headers: dict[str, bytes] = {}  # by lower-case name
    cookies: Pairs = []
    content: bytes | None = None

    @property
    def url(self) -> str:
        query = "&".join(filter(None, self.query))
        return f"{self.address}?{query}" if query else self.address

    def all_headers(self) -> dict[str, bytes]:
        cookies = "; ".join(f"{name}={value}" for name, value in self.cookies)
        return self.headers | ({"cookie": header_value("Cookie", cookies)} if cookies else {})


def build_request(
    document: Document,
    operation: Operation,
    base: str,
    arguments: Json,
    uploads: Uploads,
    fixed_headers: Iterable[tuple[str, str]] = (),
) -> Request:
    schemas = Schemas(document)
    request = Request(operation.method, base)
    variables = {}
    for parameter in operation.parameters:
        value = mapping(arguments.get(parameter.section)).get(parameter.name)
        if value is None and (value := fixed_value(parameter, schemas)) is None:
            continue
        if parameter.location == "path":
            variables[parameter.name] = _path_value(parameter, value)
        else:
            _place(request, parameter, value)
    template, _, fixed_query = operation.path.partition("?")
    path = _filled(template, variables, PATH_CHARACTERS)
    if leaves_its_folder(path):
        raise bad_argument("A path value cannot be `.` or `..`, or hold them between slashes.")
    request.address = base + (path.removeprefix("/") if template.startswith("/{") and path[1:2] == "/" else path)
    given = query_names("&".join(request.query))
    pairs = _filled(fixed_query, variables, PATH_CHARACTERS).split("&")
    request.query[:0] = [pair for pair in pairs if not query_names(pair) & given]
    if operation.reads and "_method" in query_names("&".join(request.query)):
        raise bad_argument("`_method` would turn this read into a write.", "Call the operation that writes.")
    headers = mapping(arguments.get("headers"))
    request.headers |= {name.lower(): header_value(name, value) for name, value in fixed_headers}
    if headers.get("Accept") or "accept" not in request.headers:
        request.headers["accept"] = header_value("Accept", headers.get("Accept") or _accept(document, operation))
    if operation.bodies and "body" in arguments and (operation.needs_body or arguments["body"] is not None):
        chosen = headers.get("Content-Type", "")
        media, request.content = encode_body(operation, arguments["body"], chosen, schemas, uploads)
        request.headers["content-type"] = header_value("Content-Type", media)
    return request


def query_names(query: str) -> set[str]:
    return {unquote(pair.partition("=")[0]) for pair in query.split("&") if pair}


def fixed_value(parameter: Parameter, schemas: Schemas) -> Any:
    """What is sent for a required parameter that is left out, such as an API version; None if it must be given."""
    is_version = parameter.location == "header" and parameter.name.lower().endswith("-version")  # Notion needs its own
    if not (parameter.required or is_version) or parameter.location == "path":
        return None
    schema = schemas.level(parameter.schema)
    only = schema["enum"][0] if len(schema.get("enum", ())) == 1 else None
    return schema.get("default", schema.get("const", only))


def successes(document: Document, operation: Operation) -> list[Json]:
    responses = document.part(operation.node.get("responses"))
    codes = sorted(code for code in responses if code.startswith("2")) or ["default"]
    return [document.part(responses.get(code)) for code in codes]


def _accept(document: Document, operation: Operation) -> str:
    offered = [media for response in successes(document, operation) for media in mapping(response.get("content"))]
    offered += map(str, sequence(operation.node.get("produces") or document.root.get("produces")))
    json = [media for media in offered if is_json(media) and "*" not in media and media.isprintable()]
    if offered and not json:
        return "*/*"
    return f"{JSON if JSON in json or not json else json[0]}, */*;q=0.5"


def _filled(template: str, variables: dict[str, str], safe: str) -> str:
    pieces = VARIABLE.split(template)
    if missing := [name for name in pieces[1::2] if name not in variables]:
        raise bad_argument(f"`path.{missing[0]}` is missing.")
    pieces[::2] = [quote(piece, safe=safe, errors="replace") for piece in pieces[::2]]
    pieces[1::2] = [variables[name] for name in pieces[1::2]]
    return "".join(pieces)


def _path_value(parameter: Parameter, value: Any) -> str:
    if parameter.reserved and isinstance(value, list) and parameter.style == "simple":
        value = "/".join(map(spelled, value))
    text = as_text(parameter.name, _encoded(parameter, value), parameter.style, parameter.explode)
    if not text:
        raise bad_argument(f"`path.{parameter.name}` is empty, which would name another resource.")
    return text.replace("%2F", "/") if parameter.reserved else text


def _encoded(parameter: Parameter, value: Any) -> Any:
    if not parameter.media:
        return value
    return dumps(value) if is_json(parameter.media) else spelled(value)


def _place(request: Request, parameter: Parameter, value: Any) -> None:
    name, style, explode = parameter.name, parameter.style, parameter.explode
    if parameter.location == "querystring":
        if essence(parameter.media) != FORM:
            request.query.append(escaped(spelled(_encoded(parameter, value))))
        elif isinstance(value, dict):
            request.query.append(query_string(form_pairs(value, parameter.encoding)))
        else:
            request.query.append("&".join(map(lightly_escaped, spelled(value).split("&"))))
        return
    value = _encoded(parameter, value)
    if parameter.location == "query":
        escape = lightly_escaped if parameter.reserved else escaped
        request.query.append(query_string(as_pairs(name, value, style, explode, escape)))
    elif parameter.location == "header":
        request.headers[name.lower()] = header_value(name, as_text(name, value, style, explode, verbatim))
    else:
        pairs = as_pairs(name, value, style, explode, verbatim if style == "cookie" else escaped)
        if any(";" in key + text for key, text in pairs):
            raise bad_argument(f"The cookie {name} cannot hold a semicolon.")
        request.cookies += pairs
