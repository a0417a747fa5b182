"""One worker's HTTP client. It keeps cookies, times every request and never repeats one."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from http.cookiejar import CookieJar
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

PATIENCE = 60


class RequestFailed(Exception):
    pass


@dataclass(frozen=True)
class Span:
    """A stretch of Unix time."""

    began: float
    ended: float

    @property
    def seconds(self) -> float:
        return self.ended - self.began

    def overlaps(self, other: "Span") -> bool:
        return self.began < other.ended and other.began < self.ended


@dataclass(frozen=True)
class Answer:
    text: str
    headers: Message

    def json(self) -> Any:
        return json.loads(self.text)


class Browser:
    def __init__(self, url: str) -> None:
        self.requests: list[Span] = []
        # What signing in has given this worker, such as a token.
        self.session: dict[str, str] = {}
        self.cookies = CookieJar()
        self._url = url
        self._opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(self.cookies))

    @contextmanager
    def timed(self) -> Iterator[None]:
        began = time.time()
        try:
            yield
        finally:
            self.requests.append(Span(began, time.time()))

    def send(self, method: str, path: str, body: str | None = None, headers: dict[str, str] | None = None) -> Answer:
        request = Request(self._url + path, body and body.encode(), headers or {}, method=method)
        try:
            with self.timed(), self._opener.open(request, timeout=PATIENCE) as response:
                return Answer(response.read().decode(), response.headers)
        except HTTPError as error:
            raise RequestFailed(f"HTTP {error.code}: {error.read().decode(errors='replace')}") from None

    def send_json(self, method: str, path: str, document: object, headers: dict[str, str]) -> Answer:
        body = None if document is None else json.dumps(document)
        return self.send(method, path, body, {"Content-Type": "application/json", **headers})
