"""Queries to a Prometheus server, and its failures in a few words."""

from __future__ import annotations

import base64
import json
import re
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import unquote, urlencode, urlsplit

import numpy as np

from cloudpulse.model.errors import CloudPulseError
from cloudpulse.model.run import Floats
from cloudpulse.model.text import printable, quoted

# Prometheus gives up on a query after two minutes, and says why.
TIMEOUT_S = 130
MAX_DETAIL = 200
# What people copy from the browser or from a script, after the server's own address.
PAGE = re.compile(r"(/(graph|query|targets|alerts|api/v1(/query(_range)?)?))?/*$")


class Samples(NamedTuple):
    labels: dict[str, str]
    times: Floats
    values: Floats


class Server:
    """`address` is fit to show: a user name and password in the URL are sent, and never printed."""

    def __init__(self, url: str) -> None:
        url = url.strip()
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise CloudPulseError("--from-prometheus needs the server's URL, like http://localhost:9090.")
        login, _, host = parts.netloc.rpartition("@")
        self.address = printable(f"{parts.scheme}://{host}{PAGE.sub('', parts.path)}")
        self._login = base64.b64encode(unquote(login).encode()).decode()

    def at(self, query: str, time: float) -> list[Samples]:
        """For a query that gives a range of raw samples."""
        return self._ask("query", query=query, time=f"{time:.3f}")

    def over(self, query: str, start: float, end: float, step: int) -> list[Samples]:
        return self._ask("query_range", query=query, start=f"{start:.3f}", end=f"{end:.3f}", step=str(step))

    def _ask(self, endpoint: str, **parameters: str) -> list[Samples]:
        body = self._get(f"{self.address}/api/v1/{endpoint}?{urlencode(parameters)}")
        try:
            answer = json.loads(body)
            if answer["status"] != "success":
                raise CloudPulseError(
                    f"{self.address} refused a query ({_short(answer['error'])}). "
                    "If it is too large, shorten the time with --since and --until."
                )
            return [
                Samples(dict(series["metric"]), *np.array(series["values"], dtype=float).T)
                for series in answer["data"]["result"]
            ]
        except (ValueError, KeyError, TypeError):
            raise CloudPulseError(
                f"{self.address} does not answer like a Prometheus server. Give the server that scrapes the "
                "agents, usually on port 9090, and not an agent's /metrics or a dashboard."
            ) from None

    def _get(self, url: str) -> bytes:
        try:
            request = urllib.request.Request(url)
            if self._login:
                request.add_unredirected_header("Authorization", f"Basic {self._login}")
            try:
                with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
                    return bytes(response.read())
            except urllib.error.HTTPError as error:
                with error:
                    return self._refusal(error.code, error.read())
        except (OSError, HTTPException, ValueError) as error:
            why = _short(getattr(error, "reason", error))
            raise CloudPulseError(f"Cannot reach {self.address} ({why}). Check the URL.") from None

    def _refusal(self, status: int, body: bytes) -> bytes:
        """Prometheus explains its own errors in the body."""
        if status in (401, 403):
            raise CloudPulseError(
                f"{self.address} denied access (HTTP {status}). "
                "For basic authentication, give the URL as https://USER:PASSWORD@HOST."
            )
        if (status == 429 or status > 501) and not body.startswith(b"{"):
            raise CloudPulseError(f"{self.address} is not ready to answer (HTTP {status}). Try again later.")
        return body


def _short(detail: object) -> str:
    return quoted(" ".join(str(detail).split()), MAX_DETAIL) if detail else ""
