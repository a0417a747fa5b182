"""A small application whose own record says whether an edit has harmed it. It shares no code with the product."""

import itertools
import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from tests.lab.accounts import ADMIN, APP
from tests.lab.client import Client, SqlError

SCHEMA = (
    "CREATE OR REPLACE TABLE app.carts (id INT PRIMARY KEY, n INT)",
    "INSERT INTO app.carts SELECT seq, 0 FROM app.seq_0_to_99",
    "CREATE OR REPLACE TABLE app.stock (id INT PRIMARY KEY, sold INT) SELECT 1 AS id, 0 AS sold",
    "CREATE OR REPLACE TABLE app.tickets (id BIGINT AUTO_INCREMENT PRIMARY KEY)",
    "CREATE OR REPLACE FUNCTION app.next_ticket() RETURNS BIGINT DETERMINISTIC "
    "BEGIN INSERT INTO app.tickets VALUES (); RETURN LAST_INSERT_ID(); END",
)
# A request is harmed if it takes this many seconds longer than it should.
TOO_SLOW = 1.0
# A pool replaces each connection now and then. Here that is often, so that a short watch sees new logins.
RECONNECTS = 0.05


@dataclass
class Habits:
    # The clients that stay connected, and those that connect for each request.
    pooled: int
    per_request: int
    # How many seconds a report runs, a transaction waits between its statements, and a spare client stays idle.
    report: float
    thinking: float
    idle: float
    # Whether the clients leave the choice of the schema to the proxy.
    default_schema: bool

    @classmethod
    def drawn(cls, draw):
        return cls(
            pooled=draw.choice([2, 4, 8, 16]),
            per_request=draw.choice([0, 1, 2]),
            report=draw.choice([0.02, 0.2, 0.8]),
            thinking=draw.choice([0, 0.05, 1.5]),
            idle=draw.choice([0.2, 2.0]),
            default_schema=draw.random() < 0.5,
        )


class Wrong(Exception):
    pass


@dataclass
class Application:
    proxy: object
    habits: Habits
    # When each request that went badly ended, and how.
    harm: list = field(default_factory=list)
    _stop: threading.Event = field(default_factory=threading.Event)
    _due: dict = field(default_factory=dict)

    def __enter__(self):
        habits = self.habits
        work = [(self._buy, 0, 0.1, False)] * habits.pooled + [(self._browse, 0, 0.2, True)] * habits.per_request
        work += [
            (self._report, habits.report, 0, False),
            (lambda client, place: self._buy(client, place, habits.thinking), habits.thinking, 0.1, False),
            (self._browse, 0, habits.idle, False),
        ]
        self._threads = [
            threading.Thread(target=self._serve, args=(n, *each), daemon=True) for n, each in enumerate(work)
        ]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        now = time.monotonic()
        self.harm += ((now, "a request is still waiting") for due in list(self._due.values()) if now > due)
        try:
            Client(self.proxy.address, ADMIN, timeout=2).close()
        except SqlError as error:
            self.harm.append((now, f"the administrator cannot log in: {error}"))
        self._stop.set()

    def since(self, moment):
        return [what for at, what in self.harm if at >= moment]

    def _serve(self, place, request, usual, rest, reconnects):
        client, draw = None, random.Random(place)
        while not self._stop.is_set():
            due = self._due[place] = time.monotonic() + usual + TOO_SLOW
            problem = None
            try:
                client = client or Client(
                    self.proxy.client_address, APP, None if self.habits.default_schema else "app", 12
                )
                request(client, place)
            except (SqlError, Wrong, IndexError, ValueError) as error:
                problem = str(error) or type(error).__name__
            del self._due[place]
            if (problem or time.monotonic() > due) and not self._stop.is_set():
                self.harm.append((time.monotonic(), problem or "a request was slow"))
            if client and (problem or reconnects or draw.random() < RECONNECTS):
                client = client.close()
            self._stop.wait(rest or 0.01)
        with suppress(AttributeError):
            client.close()

    def _report(self, client, _place):
        if client.sql(f"SELECT SLEEP({self.habits.report}) FROM carts LIMIT 1") != [("0",)]:
            raise Wrong("a report had no result")

    def _buy(self, client, place, thinking=0):
        opened = random.randrange(10**6)
        client.sql(f"UPDATE carts SET n = {opened} WHERE id = {place}")
        # Every other client begins its transactions as the drivers of Python and Java do.
        begin, end = ("SET autocommit = 0", ["SET autocommit = 1"]) if place % 2 else ("BEGIN", [])
        [(before,)] = client.sql(begin, f"SELECT n FROM carts WHERE id = {place} FOR UPDATE")
        client.sql(f"UPDATE carts SET n = n + 1 WHERE id = {place}")
        time.sleep(thinking)
        after = client.sql(f"SELECT n FROM carts WHERE id = {place}")
        client.sql("UPDATE stock SET sold = sold + 1 WHERE id = 1", "COMMIT", *end)
        if (before, after) != (str(opened), [(str(opened + 1),)]):
            raise Wrong("a transaction did not see its client's write")

    def _browse(self, client, _place):
        if client.sql("SELECT COUNT(*) FROM carts") != [("100",)]:
            raise Wrong("the carts were miscounted")
        client.sql("INSERT INTO tickets VALUES ()")
        client.sql(f"DELETE FROM tickets WHERE id = {client.insert_id}")
        if client.affected != 1:
            raise Wrong("a row was not deleted")
        for statement in ("SELECT NOW(6)", "SELECT next_ticket()"):
            answers = [client.sql(statement)[0] for _ in range(2)]
            if any(one == other for one, other in itertools.pairwise(answers)):
                raise Wrong(f"{statement} gave the same answer twice")
