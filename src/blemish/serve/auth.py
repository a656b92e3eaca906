"""Check each request's token, origin and size before it reaches a route."""

import hmac
import ipaddress
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import cookie_parser
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECURITY_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


def is_loopback(host: str | None) -> bool:
    """Return whether a host name or address can be reached only from this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class AuthMiddleware:
    """ASGI middleware that refuses unauthorised, cross-site and oversized requests.

    It also adds security headers to each response, and calls `on_error` with the status of each error response.
    `upload_limit` is in bytes.
    """

    def __init__(self, app: ASGIApp, token: str | None, upload_limit: int, on_error: Callable[[int], object]) -> None:
        self._app, self._token, self._limit, self._on_error = app, token, upload_limit, on_error
        self._too_large = f"The upload is larger than the limit of {upload_limit / 2**20:g} MB."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._limit:
                raise HTTPException(413, self._too_large)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
                if message["status"] >= 400:
                    self._on_error(message["status"])
            await send(message)

        refusal = self._refusal(scope["path"], Headers(scope=scope))
        answer = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self._app
        return await answer(scope, receive_within_limit, send_with_headers)

    def _refusal(self, path: str, headers: Headers) -> tuple[int, str] | None:
        """Return the status and message to refuse a request with, or None if it may go on."""
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            # Without a token, a web site could reach this server by pointing its own name at the loopback address.
            if self._token is None and not is_loopback(urlsplit(f"//{host}").hostname):
                return 403, "Use localhost or 127.0.0.1 as the host, or start the server with a token."
            if origin is not None and urlsplit(origin).netloc.lower() != host.lower():
                return 403, "Requests from other sites' pages are refused."
            length = int(headers.get("content-length", 0))
        except ValueError:
            return 400, "A header is malformed."
        # The page's own files hold no data, and the page has to load to ask for the token.
        if self._token is not None and path != "/" and not path.startswith("/page/"):
            cookie = unquote(cookie_parser(headers.get("cookie", "")).get("blemish_token", ""))
            offered = headers.get("authorization", "").partition(" ")[2] or cookie
            if not hmac.compare_digest(offered.encode(), self._token.encode()):
                return 401, "Send the token as `Authorization: Bearer TOKEN`."
        return (413, self._too_large) if length > self._limit else None
