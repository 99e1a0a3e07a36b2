"""Bearer tokens: one that always works, and those from the client-credentials endpoint."""

import secrets
import time

from aiohttp import web


class Identity:
    def __init__(self) -> None:
        self.token = _secret()
        self.client_id = "sandbox-client"
        self.client_secret = _secret()
        self.lifetime: float = 3600
        self.issued = 0
        self._expiry: dict[str, float] = {}

    def accepts(self, request: web.Request) -> bool:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return False
        return token == self.token or time.monotonic() < self._expiry.get(token, 0)

    def expire_tokens(self) -> None:
        self._expiry.clear()

    async def issue_token(self, request: web.Request) -> web.Response:
        form = await request.post()
        if form.get("grant_type") != "client_credentials":
            return web.json_response({"error": "unsupported_grant_type"}, status=400)
        if (form.get("client_id"), form.get("client_secret")) != (self.client_id, self.client_secret):
            return web.json_response({"error": "invalid_client"}, status=400)
        token = _secret()
        self._expiry[token] = time.monotonic() + self.lifetime
        self.issued += 1
        # `expires_in` is whole seconds; rounding down never promises more than the token has.
        return web.json_response(
            {"access_token": token, "token_type": "Bearer", "expires_in": int(self.lifetime)}
        )


def _secret() -> str:
    return f"sandbox-{secrets.token_hex(16)}"
