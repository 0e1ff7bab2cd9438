"""Who may speak to the console: only the browser that was given its link, and only from the console's own pages."""

import re
import secrets

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp

MAX_UPLOAD_BYTES = 200 * 10**6
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?")  # Any port, since an SSH tunnel may change it.
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard(BaseHTTPMiddleware):
    """It stands before every route. The link's `token` is exchanged for the `cookie`, and leaves the address."""

    def __init__(self, app: ASGIApp, token: str, cookie: str) -> None:
        super().__init__(app)
        self._token, self._cookie = token, cookie

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = self._own_answer(request) or await call_next(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _own_answer(self, request: Request) -> Response | None:
        headers, reads = request.headers, request.method in ("GET", "HEAD")
        if not _OWN_HOST.fullmatch(host := headers.get("host", "")):
            return PlainTextResponse("The console answers at 127.0.0.1 alone.", 403)
        if headers.get("origin") not in (f"http://{host}", *[None] * reads):
            return PlainTextResponse("The request did not come from the console's own pages.", 403)
        if reads and self._is_token(request.query_params.get("token")):
            welcome: Response = RedirectResponse("/", 303)
            if headers.get("sec-fetch-site") == "cross-site":  # As from Jupyter: a redirect would lose the cookie.
                welcome = PlainTextResponse("Opening the console.", headers={"Refresh": "0; url=/"})
            welcome.set_cookie(self._cookie, self._token, httponly=True, samesite="strict")
            return welcome
        if not self._is_token(request.cookies.get(self._cookie)):
            return PlainTextResponse("Open the link that `entire console` printed. It is new at each start.", 403)
        if not reads and not (
            (size := headers.get("content-length", "")).isdecimal() and int(size) <= MAX_UPLOAD_BYTES
        ):
            limit = f"An upload must state its size, and may have {MAX_UPLOAD_BYTES // 10**6} MB."
            return PlainTextResponse(f"{limit} Put a larger table into the console's folder, and choose it there.", 413)
        return None

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(errors="replace"), self._token.encode())
