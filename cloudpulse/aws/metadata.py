"""A client for IMDSv2. Use it only where `identity.may_contact_metadata` allows.

It speaks through http.client, which follows no redirect and knows no proxy.
"""

from __future__ import annotations

import os
from contextlib import closing

from cloudpulse.model.errors import Unavailable

ENDPOINT_VARIABLE = "AWS_EC2_METADATA_SERVICE_ENDPOINT"
DEFAULT_ENDPOINTS = {"ipv4": "http://169.254.169.254", "ipv6": "http://[fd00:ec2::254]"}
# The service is on the instance's own host, and answers in milliseconds or never.
TIMEOUT_S = 1.0
TOKEN_LIFE_S = 21_600
MAX_ANSWER_BYTES = 65_536
OK, UNAUTHORIZED, NOT_FOUND = 200, 401, 404


class Metadata:
    def __init__(self) -> None:
        mode = os.environ.get(f"{ENDPOINT_VARIABLE}_MODE", "").lower()
        default = DEFAULT_ENDPOINTS.get(mode, DEFAULT_ENDPOINTS["ipv4"])
        self._endpoint = os.environ.get(ENDPOINT_VARIABLE) or default
        self._token: str | None = None

    def get(self, path: str) -> str | None:
        """The text under meta-data/, or None if there is none. Raises Unavailable."""
        status, text = self._get_with_token(path)
        if status == UNAUTHORIZED:
            self._token = None
            status, text = self._get_with_token(path)
        if status not in (OK, NOT_FOUND):
            raise Unavailable(f"The EC2 metadata service answers with status {status}.")
        return text if status == OK else None

    def _get_with_token(self, path: str) -> tuple[int, str]:
        if self._token is None:
            life = {"X-aws-ec2-metadata-token-ttl-seconds": str(TOKEN_LIFE_S)}
            status, token = self._request("PUT", "api/token", life)
            if status != OK:
                raise Unavailable(f"The EC2 metadata service gives no token (status {status}).")
            self._token = token.strip()
        return self._request("GET", f"meta-data/{path}", {"X-aws-ec2-metadata-token": self._token})

    def _request(self, method: str, path: str, headers: dict[str, str]) -> tuple[int, str]:
        # With ssl and email these take megabytes, which a machine that is not on EC2 can keep.
        from http.client import HTTPConnection, HTTPException, HTTPSConnection
        from urllib.parse import urlsplit

        try:
            address = urlsplit(self._endpoint)
            if address.scheme not in ("http", "https") or not address.hostname:
                raise Unavailable(f"{ENDPOINT_VARIABLE} is not an http address.")
            kind = HTTPSConnection if address.scheme == "https" else HTTPConnection
            with closing(kind(address.netloc, timeout=TIMEOUT_S)) as connection:
                connection.request(method, f"{address.path.rstrip('/')}/latest/{path}", headers=headers)
                response = connection.getresponse()
                return response.status, response.read(MAX_ANSWER_BYTES).decode(errors="replace")
        except (OSError, HTTPException, ValueError):
            self._token = None
            raise Unavailable("The EC2 metadata service does not answer.") from None
