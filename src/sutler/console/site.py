"""The console's routes, and its server on a port of its own. Only static files and the login link need no login."""

import asyncio
import contextlib
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

from sutler.app import App
from sutler.console import (
    access,
    activity,
    adding,
    approvals,
    credentials,
    editing,
    job_page,
    sources,
    tool_list,
    trash,
)
from sutler.console.auth import HEADERS, NEW_LINK, Authenticator, cookie_name, read_form
from sutler.console.background_jobs import BackgroundJobs
from sutler.console.rendering import ROOT, root, templates, url
from sutler.console.request import PageRequest
from sutler.console.sessions import SESSION_SECONDS, Sessions, path_key
from sutler.core.errors import Code, SutlerError
from sutler.core.wording import for_console
from sutler.net.asgi_server import AsgiServer

Handler = Callable[[PageRequest], Awaitable[Response]]

PAGES: dict[str, Handler] = {
    "/": approvals.page,
    "/waiting": approvals.waiting,
    "/waiting/{key}": approvals.card,
    "/groups/{group}": approvals.group,
    "/requests/{reference}": approvals.one,
    "/requests/{reference}/outcome": approvals.outcome,
    "/history": approvals.history,
    "/sources": sources.page,
    "/sources/{alias}": sources.one,
    "/sources/{alias}/edit": editing.form,
    "/trash": trash.page,
    "/tool": sources.tool,
    "/search": adding.search,
    "/add": adding.form,
    "/work/{id}": job_page.page,
    "/work/{id}/state": job_page.state,
    "/access": access.page,
    "/access/keys/{alias}": credentials.page,
    "/activity": activity.page,
}
ACTIONS: dict[str, Handler] = {
    "/requests/{reference}": approvals.answer,
    "/groups/{group}": approvals.answer_group,
    "/sources/{alias}/review": approvals.review,
    "/sources/{alias}/verify": sources.verify,
    "/sources/{alias}/update": sources.update,
    "/sources/{alias}/edit": editing.edit,
    "/sources/{alias}/tools": tool_list.switch,
    "/trash/{id}/restore": trash.restore,
    "/sources/{alias}/mount": sources.mount,
    "/sources/{alias}/remove": sources.remove,
    "/sources/{alias}/secret": credentials.set_secret,
    "/sources/{alias}/forget": credentials.remove_secret,
    "/sources/{alias}/login": credentials.log_in,
    "/sources/{alias}/refuse": credentials.refuse,
    "/rules/{id}/revoke": access.revoke,
    "/access/forget": access.forget,
    "/add": adding.add,
    "/work/{id}/again": job_page.again,
    "/work/{id}/cancel": job_page.cancel,
    "/work/{id}/paste": job_page.paste,
}
SESSION_PATH = re.compile(rf"{ROOT}/s/\w+", re.ASCII)
STATUS: dict[str, int] = {
    Code.LOGGED_OUT: 401,
    Code.FORBIDDEN: 403,
    Code.NOT_FOUND: 404,
    Code.STALE: 409,
    Code.TOO_LARGE: 413,
}


class ConsoleSite:
    """The console as an ASGI application, to be mounted at /console. `secure`: browsers reach it over TLS."""

    def __init__(self, app: App, *, secure: bool = False) -> None:
        self._app = app
        self._auth = Authenticator(Sessions(app.runtime), secure)
        self._jobs = BackgroundJobs(app.broker.tasks)
        self._templates = templates(app.runtime.secrets.redact)
        routes = [
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
            Route("/login/{code}", self._log_in),
            *(self._route(path, page, "GET") for path, page in PAGES.items()),
            *(self._route(path, action, "POST") for path, action in {**ACTIONS, "/logout": self._log_out}.items()),
        ]
        # Outside a session's path, every page says how to log in.
        self._router = Router(
            [Mount("/s/{path_key}", Router(routes, redirect_slashes=False)), *routes], redirect_slashes=False
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        scope["app"] = self  # with one, the router raises its 404 and 405
        request = Request(scope, receive)
        root.set(found[0] if (found := SESSION_PATH.match(scope["path"])) else ROOT)
        try:
            self._auth.check_host(request)
            await self._router(scope, receive, sending)
        except HTTPException as error:
            missing = SutlerError(Code.NOT_FOUND, "There is no such page.", "Start again from Approvals.")
            await self._refusal(request, missing, error.status_code)(scope, receive, sending)
        except SutlerError as error:
            await self._refusal(request, error, STATUS.get(error.code, 400))(scope, receive, sending)

    def _route(self, path: str, handler: Handler, method: str) -> Route:
        async def authenticated(request: Request) -> Response:
            session = self._auth.authenticate(request)
            form = await read_form(request) if method == "POST" else {}
            return await handler(PageRequest(self._app.broker, self._jobs, self._templates, session, request, form))

        return Route(path, authenticated, methods=[method])

    async def _log_in(self, request: Request) -> Response:
        if request.method == "HEAD":  # a link checker, which must not spend it
            return Response()
        self._auth.check_account(request)
        secrets = await self._app.runtime.store.write(self._auth.sessions.redeem, request.path_params["code"])
        if not secrets:
            raise SutlerError(Code.LOGGED_OUT, "This link has been used, or has expired.", NEW_LINK)
        cookie, csrf = secrets
        root.set(f"{ROOT}/s/{path_key(cookie)}")
        response = HTMLResponse(self._templates.get_template("login.html").render(csrf=csrf))
        response.set_cookie(
            cookie_name(request),
            cookie,
            max_age=SESSION_SECONDS,
            path=root.get(),
            secure=self._auth.secure,
            httponly=True,
            samesite="strict",
        )
        return response

    async def _log_out(self, request: PageRequest) -> Response:
        await request.write(self._auth.sessions.end, request.session.origin)
        response = request.done(go=url())
        response.delete_cookie(cookie_name(request.http), path=root.get())
        return response

    def _refusal(self, request: Request, error: SutlerError, status: int) -> Response:
        answer = self._app.runtime.secrets.redact(error.answer())
        if request.method != "GET":
            return JSONResponse(answer | {key: for_console(answer[key]) for key in ("message", "next")}, status)
        page = self._templates.get_template("refusal.html").render(error=answer, outside=status in (401, 403))
        return HTMLResponse(page, status)


@contextlib.asynccontextmanager
async def serve_standalone(app: App, port: int) -> AsyncIterator[str]:
    """On loopback, beside any other Sutler. Yields its origin. Its logins end with it: any program may get the port."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        next = f"Choose another --port. If `sutler serve --http` is there, run `sutler console --at {port}`."
        raise SutlerError(Code.NO_LISTENER, f"Port {port} cannot be used: {error.strerror}.", next) from error
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}".removesuffix(":80")
    routes = Router([Route("/", lambda _: RedirectResponse(url())), Mount(ROOT, ConsoleSite(app))])
    server, sessions = AsgiServer(routes), Sessions(app.runtime)
    await app.runtime.store.write(sessions.end, origin)  # of an earlier console on this port, if it was killed
    with listener:
        app.broker.tasks.start(app.broker.watch())
        serving = asyncio.ensure_future(server.serve([listener]))
        try:
            yield origin
        finally:
            server.should_exit = True
            await serving
            app.runtime.store.write_soon(sessions.end, origin)
