"""The console's routes, and how a page's answer becomes a response."""

import hashlib
import os
import pickle
import secrets
import threading
import traceback
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import resources
from urllib.parse import quote, urlencode

from cachetools import LRUCache
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from entire.console.confirmations import Confirmation, Confirmations
from entire.console.forms import Field, Form
from entire.console.guard import MAX_UPLOAD_BYTES, Guard
from entire.console.layout import Link, Notice, Page, Panel
from entire.console.navigation import ROUTES, View, navigation
from entire.console.visits import Answer, Download, Go, Visit
from entire.console.workspace import Upload, Workspace
from entire.core.errors import EntireError, diagnose
from entire.core.plugins import is_users_file
from entire.reporting.charts import Chart, render
from entire.reporting.page import templates

MultiPartParser.spool_max_size = (
    MAX_UPLOAD_BYTES  # Or a partner's rows would pass through the system's temporary folder.
)
_MOST_FIELDS = 50_000  # A box for each column, several times over.
_STATIC = {
    "style.css": ("entire.reporting", "templates/style.css"),
    "console.css": ("entire.console", "templates/console.css"),
    "console.js": ("entire.console", "templates/console.js"),
    "icon.svg": ("entire.console", "templates/icon.svg"),
    "htmx.js": ("js_lib_htmx", "static/htmx/htmx.min.js"),
}
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FIGURE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox",
    "Cache-Control": "private, max-age=86400, immutable",
}
_LAPSED = "That page was out of date, so it did nothing now. This is how things stand."
_HOME = Link("Go to the start", "/")


def console_app(workspace: Workspace, token: str, cookie: str = "entire") -> Starlette:
    site = Site(workspace)
    routes = [
        *(
            Route(path, site.endpoint(partial(site.viewed, view)), methods=["GET", "POST"])
            for path, view in ROUTES.items()
        ),
        Route("/confirm", site.endpoint(site.confirm), methods=["GET", "POST"]),
        Route("/figures/{key}", site.figure),
        Route("/static/{name}", _static),
        Route("/{anything:path}", site.endpoint(partial(site.viewed, _nowhere))),
    ]
    return Starlette(routes=routes, middleware=[Middleware(Guard, token=token, cookie=cookie)])


def _nowhere(visit: Visit) -> Answer:
    raise HTTPException(404)


def _static(request: Request) -> Response:
    package, path = _STATIC.get(request.path_params["name"], (None, ""))
    if package is None:
        raise HTTPException(404)
    return Response((resources.files(package) / path).read_bytes(), media_type=_TYPES[path.rpartition(".")[2]])


class Site:
    """What is kept between requests: confirmations, notices for the next page, and the charts that pages have named."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._confirmations = workspace, Confirmations(workspace)
        self._notices, self._charts = LRUCache[str, Sequence[Notice]](200), LRUCache[str, Chart | bytes](500)
        self._drawing = threading.Lock()  # Matplotlib's settings are global.

    def endpoint(self, respond: Callable[[Visit], Response]) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            sent: dict[str, list[str | Upload]] = {}
            if request.method == "POST":
                async with request.form(max_fields=_MOST_FIELDS) as form:
                    for name, value in form.multi_items():
                        if not isinstance(value, UploadFile):
                            sent.setdefault(name, []).append(value)
                        elif value.filename:
                            sent.setdefault(name, []).append(Upload(value.filename, await value.read()))
            is_preview = bool(sent) and "hx-request" in request.headers
            path, query = quote(request.scope["path"]), dict(request.query_params)
            visit = Visit(self._workspace, path, query, sent, is_preview, request.path_params.get("run"))
            return await run_in_threadpool(respond, visit)

        return answer

    def viewed(self, view: View, visit: Visit) -> Response:
        told = self._notices.get(visit.query.get("told", ""), ())
        visit = replace(visit, query={name: value for name, value in visit.query.items() if name != "told"})
        with self._workspace.viewing:
            try:
                return self._response(visit, view(visit), told)
            except HTTPException as error:
                page, status = (
                    Page("No such page", notices=[Notice("plain", "Nothing is here.", _HOME)]),
                    error.status_code,
                )
            except Exception as error:
                found = diagnose(error, is_users_file)
                if found.is_bug:
                    traceback.print_exception(error)
                page = Page("This cannot be shown", notices=[Notice("bad", found.text, _HOME)])
                status = 500 if found.is_bug else 409
            return HTMLResponse(self._html(visit, page, told), status)

    def _response(self, visit: Visit, answer: Answer, told: Sequence[Notice]) -> Response:
        match answer:
            case Confirmation():
                answer.run_name = visit.run_name
                return RedirectResponse(f"/confirm?key={self._confirmations.add(answer)}", 303)
            case Go():
                if not (notices := answer.notices or told):
                    return RedirectResponse(answer.url, 303)
                self._notices[key := secrets.token_urlsafe(6)] = notices
                return RedirectResponse(f"{answer.url}{'&' if '?' in answer.url else '?'}told={key}", 303)
            case Download():
                headers = {"Content-Disposition": f"attachment; filename*=utf-8''{quote(answer.name, safe='')}"}
                return Response(answer.content, headers=headers, media_type="application/octet-stream")
        if visit.sent and not any(form.is_sent for form in answer.forms):
            told = [Notice("warn", _LAPSED)]
        is_refused = not visit.is_preview and any(form.is_sent and form.has_errors for form in answer.forms)
        return HTMLResponse(self._html(visit, answer, told), 422 if is_refused else 200)

    def _html(self, visit: Visit, page: Page, told: Sequence[Notice]) -> str:
        folder, tabs = f"{self._workspace.folder}{os.sep}", None
        with suppress(EntireError, HTTPException, OSError):  # The page then says what is wrong.
            tabs = navigation(visit)
        return (
            templates("entire.console")
            .get_template("console.html")
            .render(
                title=page.title,
                page=page,
                told=told,
                folder=self._workspace.folder.name,
                navigation=tabs,
                address=f"{visit.path}?{urlencode(visit.query)}".removesuffix("?"),
                query=visit.query,
                source=self._figure_address,
                short=lambda message: message.replace(folder, ""),
                most_bytes=MAX_UPLOAD_BYTES,
            )
        )

    def confirm(self, visit: Visit) -> Response:
        if (asked := self._confirmations.shown.get(visit.query.get("key", ""))) is None:
            return self.viewed(lambda _: Go("/", [Notice("warn", _LAPSED)]), visit)
        visit = replace(visit, run_name=asked.run_name)  # So the page says whether its money is real.
        pledge = [Field("pledge", "Your word", "checks", choices={"yes": asked.pledge})] if asked.pledge else []
        yes = visit.filled(Form("yes", asked.button, pledge, tone="grave" if asked.is_grave else "primary"))
        no = visit.filled(Form("no", "Decline", tone="plain"))
        if yes.is_sent and pledge and pledge[0].value != ["yes"]:
            pledge[0].error = "Tick this to go on."
        action = asked.act if yes.is_sent and not yes.has_errors else asked.decline if no.is_sent else None
        if outcome := (self._confirmations.settle(asked, action) if action else asked.outcome):
            return self.viewed(lambda _: Go(asked.back, [outcome]), visit)
        choice = Panel(
            "Your decision", forms=[yes, no] if asked.decline else [yes], links=[Link("Go back", asked.back)]
        )
        panels = [visit.paged(f"list{place}", part) for place, part in enumerate(asked.panels)]
        return self.viewed(lambda _: Page(asked.title, [*panels, choice], asked.cards, asked.notices), visit)

    def _figure_address(self, chart: Chart) -> str:
        """A chart is drawn when the browser asks for it, and only once."""
        key = hashlib.sha256(pickle.dumps(chart)).hexdigest()[:24]
        self._charts.setdefault(key, chart)
        return f"/figures/{key}"

    def figure(self, request: Request) -> Response:
        with self._drawing:
            with self._workspace.viewing:
                chart = self._charts.get(key := request.path_params["key"])
            if chart is None:
                raise HTTPException(404)
            drawn = render(chart) if isinstance(chart, Chart) else chart
            with self._workspace.viewing:
                self._charts[key] = drawn
        return Response(drawn, headers=_FIGURE_HEADERS, media_type="image/svg+xml")
