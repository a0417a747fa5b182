"""Workers that use an application with no rest between their steps, and note how each step went."""

import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal

from bench.clients.running import ClientError
from bench.sites.application import Application, WrongResult
from bench.sites.browser import PATIENCE, Browser, Span
from tests.lab.waiting import wait_until

REST_AFTER_FAILURE = 0.1


@dataclass(frozen=True)
class Step:
    """A step that was taken, or with the result "logged" an error in the application's own log."""

    name: str
    span: Span
    requests: tuple[Span, ...]
    result: Literal["right", "failed", "wrong", "logged"]
    detail: str = ""


class Workers:
    def __init__(self, application: Application, count: int) -> None:
        self.application = application
        self.steps: list[Step] = []
        self._browsers = [Browser(application.url) for _ in range(count)]
        # When each worker began its latest steps that all went right, as many as a round has.
        self._good_since = dict.fromkeys(self._browsers, 0.0)
        self._stop = threading.Event()

    @contextmanager
    def running(self) -> Iterator["Workers"]:
        with self.application.serving(len(self._browsers)), ExitStack() as stack:
            for browser in self._browsers:
                try:
                    self.application.sign_in(browser)
                except Exception as error:
                    raise ClientError(f"Signing in to {self.application.name} failed: {error!r}") from error
            threads = [threading.Thread(target=self._work, args=[browser]) for browser in self._browsers]
            for thread in [threading.Thread(target=self._follow_log), *threads]:
                thread.start()
                stack.callback(thread.join)
            stack.callback(self._stop.set)
            yield self

    def wait_for_round(self, since: float) -> None:
        """Wait until every worker has taken each kind of step since that time, one after another without a fault."""
        try:
            wait_until(lambda: min(self._good_since.values()) > since, PATIENCE)
        except AssertionError:
            last = next((step.detail for step in reversed(self.steps) if step.detail), "none")
            message = f"{self.application.name} did not work for {PATIENCE} s. The last error: {last}"
            raise ClientError(message) from None

    def _work(self, browser: Browser) -> None:
        # When each kind of step last began.
        began: dict[str, float] = {}
        whole_round = False
        while not self._stop.is_set():
            visit = self.application.visit(browser, f"T{uuid.uuid4().hex[:16]}")
            for step in self._take(browser, visit):
                self.steps.append(step)
                began[step.name] = step.span.began
                if step.result == "right" and whole_round:
                    self._good_since[browser] = min(began.values())
            if whole_round := step.result == "right":
                self._good_since[browser] = min(began.values())
            else:
                self._stop.wait(REST_AFTER_FAILURE)
                self.steps += self._take(browser, self._sign_in_again(browser))

    def _sign_in_again(self, browser: Browser) -> Iterator[str]:
        """MediaWiki signs a user out when it cannot read their session."""
        yield "sign in after a fault"
        browser.cookies.clear()
        self.application.sign_in(browser)

    def _take(self, browser: Browser, visit: Iterator[str]) -> Iterator[Step]:
        """Take the steps up to the first fault. None is repeated: the next round has new names."""
        name = next(visit)
        while name:
            browser.requests.clear()
            began, following, result, detail = time.time(), None, "right", ""
            try:
                following = next(visit, None)
            except WrongResult as error:
                result, detail = "wrong", str(error)
            except Exception as error:
                result, detail = "failed", f"{type(error).__name__}: {error}"
            yield Step(name, Span(began, time.time()), tuple(browser.requests), result, detail[:600])
            name = following

    def _follow_log(self) -> None:
        with open(self.application.log, errors="replace") as log:
            log.seek(0, os.SEEK_END)
            since = time.time()
            while not self._stop.wait(0.2):
                now = time.time()
                for line in filter(self.application.is_complaint, log):
                    self.steps.append(Step("log", Span(since, time.time()), (), "logged", line.strip()[:600]))
                since = now
