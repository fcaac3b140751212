"""API key authentication for every route of the server."""

import base64
import hmac
import ipaddress
import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from facewitness.errors import SetupError

API_KEY_VARIABLE = "FACEWITNESS_API_KEY"
PUBLIC_PATH = "/healthz"
_UNAUTHORIZED = "expected the API key as a Bearer token, as X-API-Key, or in a browser as the password"


def read_api_key() -> str | None:
    """An empty value is an error: it usually comes from a missing secret, and would leave the server open."""
    if (api_key := os.environ.get(API_KEY_VARIABLE)) is None:
        return None
    if not api_key.strip():
        raise SetupError(f"{API_KEY_VARIABLE} is empty: set it to a secret, or unset it to serve without a key")
    return api_key.strip()


def is_loopback(host: str) -> bool:
    """Return whether every address that `host` resolves to is a loopback address."""
    try:
        addresses = socket.getaddrinfo(host.strip("[]") or None, 0, flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError):
        return False
    return all(ipaddress.ip_address(address[4][0]).is_loopback for address in addresses)


class ApiKeyMiddleware:
    """Answer 401 unless a request carries `api_key`. The Basic challenge makes a browser prompt for it."""

    def __init__(self, app: ASGIApp, api_key: str) -> None:
        self._app, self._api_key = app, os.fsencode(api_key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == PUBLIC_PATH or self._is_authorized(Headers(scope=scope)):
            await self._app(scope, receive, send)
        else:
            challenge = {"WWW-Authenticate": 'Basic realm="Facewitness", charset="UTF-8"'}
            await JSONResponse({"detail": _UNAUTHORIZED}, 401, challenge)(scope, receive, send)

    def _is_authorized(self, headers: Headers) -> bool:
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        candidates = [headers.get("x-api-key", "").encode("latin-1")]
        if scheme.lower() == "bearer":
            candidates.append(credentials.strip().encode("latin-1"))
        elif scheme.lower() == "basic" and not _is_cross_origin(headers):
            with suppress(ValueError):
                candidates.append(base64.b64decode(credentials).partition(b":")[2])
        return any(hmac.compare_digest(candidate, self._api_key) for candidate in candidates)


def _is_cross_origin(headers: Headers) -> bool:
    """A browser attaches cached Basic credentials to requests from other sites too, and Gradio allows their CORS."""
    if "origin" not in headers:
        return False
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] != "same-origin"
    with suppress(ValueError):
        return urlsplit(headers["origin"]).netloc not in (headers.get("host"), headers.get("x-forwarded-host"))
    return True
