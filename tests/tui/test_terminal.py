"""The installed command on a pseudo-terminal, and the console on real connections."""

import base64
import os
import re
import select
import signal
import socket
import termios
from contextlib import contextmanager

import pytest

from bench.ttybench import Terminal
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.records.journal import Journal
from proxydeck.model.address import Address
from proxydeck.settings.precedence import Resolver
from proxydeck.settings.values import Login, Settings
from tests.lab import ADMIN, DBA, Client, run, wait_until
from tests.lab.lab import COMMAND

LEAVES_THE_SCREEN = b"\x1b[?1049l"


class Session(Terminal):
    output = b""

    def sees(self, text, timeout=30):
        start = len(self.output)
        wait_until(lambda: text.encode() in self._more(start) or self.closed, timeout=timeout)
        assert text.encode() in self._more(start), self.output[-3000:]

    def send(self, keys):
        os.write(self.fd, keys)

    def exit_code(self):
        wait_until(lambda: self._more(0) is None or self.closed)
        return self.wait()

    def wait(self):
        ended = wait_until(lambda: os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status

    def _more(self, start):
        os.set_blocking(self.fd, False)
        try:
            while data := os.read(self.fd, 65536):
                self.output += data
        except BlockingIOError:
            pass
        except OSError:
            self.closed = True
        return re.sub(rb"\x1b\[[0-9;]*m", b"", self.output[start:])


@pytest.fixture
def terminal(monkeypatch):
    @contextmanager
    def start(*arguments, term="xterm-256color", **env):
        for name in ("LC_ALL", "LC_CTYPE", "NO_COLOR", "COLORTERM"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {"LANG": "C.UTF-8", **env}.items():
            monkeypatch.setenv(name, value)
        session = Session([str(COMMAND), *map(str, arguments)], 80, 24, term)
        try:
            yield session
        finally:
            session.stop()

    return start


def test_no_terminal_is_a_clear_error():
    result = run("demo")
    assert (result.returncode, result.stdout) == (2, "")
    assert "needs a terminal" in result.stderr


def test_a_bare_terminal_gets_ascii_and_no_colour(terminal):
    with terminal("demo", LANG="C", NO_COLOR="1") as session:
        session.sees("WRITER")
        session.send(b"\xff2s")
        session.sees("HG^")
        session.send(b"y?")
        session.sees("Lower-case")
        session.send(b"\x03")
        assert session.exit_code() == 0
    assert session.output.isascii()
    codes = {code for found in re.findall(rb"\x1b\[([0-9;]*)m", session.output) for code in found.split(b";")}
    assert codes <= {b"0", b"1", b"4", b"7", b"39", b"49"}
    assert b"db1:3306" in base64.b64decode(re.search(rb"\x1b\]52;c;(.*?)\x07", session.output)[1])


def test_esc_cancels_a_dialog_even_when_it_arrives_with_the_next_key(terminal):
    with terminal("demo", "healthy") as session:
        session.sees("WRITER")
        session.send(b"jP")
        session.sees("Type db2 to go ahead")
        # With the focus on Apply: Esc, Enter to open the node's details, Esc to close them, and quit.
        session.send(b"db2\r\x1b\r\x1bq")
        assert session.exit_code() == 0
    assert b"Rehearsal of" not in session.output and b"[1/3]" not in session.output


@pytest.mark.parametrize(("flags", "takes_the_mouse"), [((), False), (("--mouse",), True)])
def test_the_terminal_keeps_the_mouse_unless_it_is_asked_for(terminal, flags, takes_the_mouse):
    with terminal("demo", *flags) as session:
        session.sees("WRITER")
        assert (b"\x1b[?1000h" in session.output) == takes_the_mouse
        if takes_the_mouse:
            # A click on the second tab.
            session.send(b"\x1b[<0;16;3M\x1b[<0;16;3m")
            session.sees("STATUS")


def test_a_terminal_that_reads_again_gets_the_present_screen(terminal):
    with terminal("demo", "healthy") as session:
        session.sees("WRITER")
        far_end = os.open(f"/proc/{session.pid}/fd/1", os.O_WRONLY | os.O_NOCTTY)
        termios.tcflow(far_end, termios.TCOOFF)
        # More screens than Textual can queue.
        session.send(b"12" * 40 + b"?")
        wait_until(lambda: is_idle(session))
        termios.tcflow(far_end, termios.TCOON)
        os.close(far_end)
        session.sees("Lower-case")
        assert session.output.count(b"STATUS") < 20


def is_idle(session):
    """Whether the console has used next to no CPU for a fifth of a second."""
    before = session.usage()[0]
    select.select([], [], [], 0.2)
    return session.usage()[0] - before < 0.03


def test_a_linux_console_gets_16_colours_and_a_signal_restores_it(terminal):
    with terminal("demo", term="linux") as session:
        session.sees("WRITER")
        assert not termios.tcgetattr(session.fd)[3] & termios.ECHO
        os.kill(session.pid, signal.SIGTERM)
        assert session.exit_code() == 128 + signal.SIGTERM
        assert termios.tcgetattr(session.fd)[3] & termios.ECHO
    assert LEAVES_THE_SCREEN in session.output and session.output.isascii()
    assert b";32;" in session.output and b"38;" not in session.output


async def test_a_promotion_from_the_dialog(console, lab):
    deck = await console(settings=lab.settings)
    await deck.press("j", "P")
    assert (await deck.apply()).status is Status.DONE
    assert lab.writers() == [str(lab.nodes[1])]


async def test_a_promotion_from_the_dialog_fails_no_transaction(console, real_lab):
    deck = await console(settings=real_lab.settings, refresh=0.25)
    with real_lab.traffic() as traffic:
        await deck.press("j", "P")
        assert (await deck.apply()).status is Status.DONE
    result = traffic.result
    assert (result.failed_writes, result.failed_reads, result.writers) == ([], [], ["db1", "db2"])


def test_a_frozen_proxy_freezes_neither_keys_nor_the_exit(terminal, lab, tmp_path):
    with terminal("--record", tmp_path / "r.rec", "--connect-timeout", 600, **lab.env) as session:
        session.sees("state Synced")
        lab.proxy.freeze()
        session.sees("NO ANSWER")
        session.send(b"P")
        session.sees("Reading the cluster")
        session.send(b"\rq")
        assert session.exit_code() == 0
        lab.proxy.thaw()
    assert str(lab.nodes[0]) in run("status", "--from", tmp_path / "r.rec", "--at", "0s").stdout


@pytest.mark.parametrize("ending", ["signal", "hang-up"])
def test_an_action_is_brought_to_a_safe_end(terminal, real_lab, ending):
    client = real_lab.client()
    client.sql("BEGIN", "UPDATE app.ledger SET id = id WHERE 0")
    with terminal(**real_lab.env) as session:
        session.sees("state Synced")
        session.send(b"jP")
        session.sees("Type db2")
        session.send(b"db2\r\r")
        session.sees("[1/")
        if ending == "signal":
            os.kill(session.pid, signal.SIGTERM)
            code = session.exit_code()
            assert b"promote " in session.output.partition(LEAVES_THE_SCREEN)[2]
        else:
            # The number is kept in use, so that `stop` has something to close.
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), session.fd)
            code = session.wait()
    [entry] = Journal().entries()
    assert (entry.status, code) in ((Status.REFUSED, 3), (Status.ROLLED_BACK, 3))
    assert real_lab.writers() == [str(real_lab.nodes[0])]
    assert real_lab.sql("SELECT DISTINCT hostgroup_id, status FROM mysql_servers") == [("100", "ONLINE")]


def test_a_stalled_terminal_holds_up_neither_an_action_nor_a_signal(terminal, real_lab):
    with terminal(**real_lab.env) as session:
        session.sees("state Synced")
        session.send(b"jP")
        session.sees("Type db2")
        far_end = os.open(f"/proc/{session.pid}/fd/1", os.O_WRONLY | os.O_NOCTTY)
        termios.tcflow(far_end, termios.TCOOFF)
        os.close(far_end)
        session.send(b"db2\r\r")
        wait_until(lambda: [entry.status for entry in Journal().entries()] == [Status.DONE])
        os.kill(session.pid, signal.SIGTERM)
        assert session.wait() == 128 + signal.SIGTERM
        assert termios.tcgetattr(session.fd)[3] & termios.ECHO


async def test_a_large_fleets_first_reading_of_checks_works_on_the_server(console, lab, monkeypatch):
    monkeypatch.setattr("proxydeck.observe.proxy._CHECKS_KEPT", 30)
    deck = await console(settings=lab.settings, refresh=3600)
    assert [0 < len(checks) <= 10 for checks in deck.app.state.snapshot.proxy.checks.values()] == [True] * 3


@pytest.fixture
async def first_run(console):
    """The connection form, over a port of ours that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = Settings(proxies=(Address(*closed.getsockname()),), login=Login("admin"))
        deck = await console(settings=settings, resolve=lambda typed: Resolver({"no_defaults": True, **typed})())
        await deck.sees("Open the demo")
        yield deck


async def test_the_connection_form_offers_the_demo(first_run):
    assert "connection refused" in first_run.text
    await first_run.type("a b")
    await first_run.focus("Connect")
    await first_run.press("enter")
    assert "is not a host name" in first_run.text
    await first_run.press("tab", "enter")
    await first_run.sees("DEMO", "db1:3306 WRITER")


async def test_the_connection_form_connects(first_run, lab):
    deck = first_run
    for text in (str(lab.proxy), ADMIN.user, "wrong"):
        await deck.type(text)
        await deck.press("enter")
    await deck.press("enter", "enter", "enter")
    await deck.sees("wrong user or password")
    await deck.focus("Password")
    await deck.press("ctrl+u")
    await deck.type(ADMIN.password)
    assert ADMIN.password not in deck.text
    await deck.focus("Connect")
    await deck.press("enter")
    await deck.sees("HEALTHY", "WRITER")


async def test_the_other_members_are_offered(console, real_lab):
    alone = real_lab.settings
    second = real_lab.add_proxy(clustered=True)
    deck = await console(settings=alone)
    await deck.sees("1 more member: M adds")
    await deck.press("M", "left", "enter")
    await deck.sees(f"{second} HEALTHY")
    assert "more member" not in deck.text


async def test_a_stall_is_explained_on_the_first_screen_and_its_locks_are_one_key_away(console, real_lab):
    deck = await console(settings=real_lab.settings, refresh=1)
    with real_lab.traffic():
        await deck.sees("HEALTHY", "clients 8", "commits")
        with Client(real_lab.nodes[0].address, DBA, "app") as blocker:
            [(session,)] = blocker.sql("BEGIN", "SELECT * FROM hot FOR UPDATE", "SELECT CONNECTION_ID()")
            await deck.sees("STALLED", "Nothing commits", f"On db1, session {session} (dba@", "6 waiting", timeout=10)
            await deck.press("l")
            await deck.until(lambda: deck.selected.startswith(f"db1 {session} dba@"))
            await deck.press("j")
            await deck.sees("waits for a row lock", f"of {real_lab.proxy}, from")
        await deck.press("escape")
        await deck.sees("HEALTHY", "Over after")
