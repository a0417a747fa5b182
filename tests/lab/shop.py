"""Clients with chosen habits, and their own record of how they were served. They share no code with the product."""

import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from proxydeck.settings.values import Login
from tests.lab.accounts import APP
from tests.lab.client import Client, SqlError

OTHER = Login("other", "pw-other")
SCHEMA = (
    *(f"CREATE TABLE IF NOT EXISTS app.{name} (id INT PRIMARY KEY, n INT)" for name in ("carts", "goods", "notes")),
    *(f"REPLACE INTO app.{name} SELECT seq, 0 FROM app.seq_0_to_99" for name in ("carts", "goods", "notes")),
    f"CREATE USER IF NOT EXISTS {OTHER.user} IDENTIFIED BY '{OTHER.password}'",
    f"GRANT ALL ON app.* TO {OTHER.user}",
)
ADD_OTHER = (
    f"INSERT INTO mysql_users (username, password, default_hostgroup) VALUES ('{OTHER.user}', '{OTHER.password}', 100)",
    "LOAD MYSQL USERS TO RUNTIME",
)
COMMENTS = ("", "/* app */ ", "-- name: Cart\n", "/* trace=1 */ /* app */ ", "# cart\n")


@dataclass
class Habits:
    timeout: float = 30
    comment: str = ""
    prepared: bool = False
    pooled: bool = True
    transactions: bool = True
    clients: int = 4
    # The seconds from the start of one client's request to the start of its next.
    pace: float = 0.1
    other_traffic: bool = False

    @classmethod
    def drawn(cls, draw):
        def either():
            return draw.random() < 0.5

        timeout, comment = draw.choice([0.3, 1, 3, 10, 30]), draw.choice(COMMENTS)
        return cls(timeout, comment, either(), either(), either(), draw.choice([1, 6]), draw.choice([0.1, 1]), either())


class Request(NamedTuple):
    began: float
    ended: float
    error: str


class Shop:
    """A context manager. Each request reads one row and writes another."""

    def __init__(self, addresses, habits, past=100):
        self._addresses, self._habits, self._past = addresses, habits, past
        self._ended, self._running = [], {}
        self._stop = threading.Event()

    def __enter__(self):
        habits = self._habits
        self._give_the_proxies_a_past()
        work = [(self._serve, place, APP, self._buy, habits.pace, habits.pooled) for place in range(habits.clients)]
        work += [(self._serve, 50 + n, OTHER, self._note, 0.05, True) for n in range(2 * habits.other_traffic)]
        self._threads = [threading.Thread(target=each[0], args=each[1:]) for each in (*work, (self._time_out,))]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def requests(self):
        now = time.monotonic()
        return [*self._ended, *(Request(began, now, "") for began, _ in list(self._running.values()))]

    def _give_the_proxies_a_past(self):
        """A proxy in production has served its application before anything goes wrong."""
        for address in self._addresses:
            with Client(address, APP, "app") as client:
                for _ in range(self._past):
                    self._buy(client, 99, {})

    def _time_out(self):
        while not (is_over := self._stop.wait(0.02)) or self._running:
            for began, clients in list(self._running.values()):
                if is_over or time.monotonic() - began > self._habits.timeout:
                    for client in clients:
                        client.hang_up()
            time.sleep(0.02 * is_over)

    def _serve(self, place, login, request, pace, pooled):
        clients, statements = [], {}
        self._stop.wait(random.Random(place).random() * pace)
        while not self._stop.is_set():
            began, error = time.monotonic(), ""
            self._running[place] = began, clients
            try:
                if not clients:
                    clients.append(Client(self._addresses[place % len(self._addresses)], login, "app", 40))
                    statements = {}
                request(clients[0], place, statements)
            # The driver raises IndexError if it is cut off while it prepares a statement.
            except (SqlError, OSError, IndexError) as problem:
                error = str(problem)
            del self._running[place]
            if not self._stop.is_set():
                self._ended.append(Request(began, time.monotonic(), error))
            if clients and (error or not pooled):
                clients.pop().close()
            self._stop.wait(began + pace - time.monotonic())
        with suppress(IndexError):
            clients.pop().close()

    def _buy(self, client, place, prepared):
        def run(statement):
            statement = self._habits.comment + statement
            if self._habits.prepared:
                prepared[statement] = prepared.get(statement) or client.prepare(statement)
                return prepared[statement]()
            return client.sql(statement)

        run(f"SELECT n FROM goods WHERE id = {place}")
        client.sql(*["BEGIN"] * self._habits.transactions)
        run(f"UPDATE carts SET n = n + 1 WHERE id = {place}")
        client.sql(*["COMMIT"] * self._habits.transactions)

    def _note(self, client, place, _prepared):
        client.sql(f"SELECT n FROM notes WHERE id = {place}", f"UPDATE notes SET n = n + 1 WHERE id = {place}")
