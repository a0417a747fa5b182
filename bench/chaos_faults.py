"""The faults that bench/chaos.py injects into a pause, on real servers."""

import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from proxydeck.actions.records.claim import ABANDONED_AFTER
from tests.lab import Lab, Relay

HAND_EDIT = "UPDATE mysql_servers SET max_connections=777 WHERE hostname='{host}'"


@dataclass
class Scene:
    """An action in its pause. db1 is the writer, and db2 is to take over."""

    lab: Lab
    console: subprocess.Popen
    # Ends the transaction that keeps the pause open.
    let_go: Callable[[], None]
    # In front of the last proxy's admin port, if the fault needs one.
    relay: Relay | None
    # The environment of a console on another account.
    colleague: dict[str, str]
    # What the colleague's commands exited with.
    colleague_exits: list[int] = field(default_factory=list)


def interrupt(scene: Scene) -> None:
    scene.console.send_signal(signal.SIGINT)


def kill(scene: Scene) -> None:
    scene.console.kill()


def suspend(scene: Scene) -> None:
    scene.console.send_signal(signal.SIGSTOP)
    scene.let_go()
    time.sleep(3)
    scene.console.send_signal(signal.SIGCONT)


def suspend_while_a_colleague_acts(scene: Scene) -> None:
    scene.console.send_signal(signal.SIGSTOP)
    scene.let_go()
    time.sleep(ABANDONED_AFTER)
    for action in (["recover"], ["promote", "db3"]):
        scene.colleague_exits.append(scene.lab.run(*action, "--yes", env=scene.colleague).returncode)
    scene.console.send_signal(signal.SIGCONT)


def reset_the_link(scene: Scene) -> None:
    scene.relay.reset()


def freeze_the_link(scene: Scene) -> None:
    scene.relay.freeze()
    scene.let_go()
    time.sleep(4)
    scene.relay.restore()


def restart_a_proxy(scene: Scene) -> None:
    scene.lab.proxies[-1].kill()
    scene.let_go()
    scene.lab.proxies[-1].start()


def make_the_target_reject(scene: Scene) -> None:
    scene.lab.nodes[1].sql("SET GLOBAL wsrep_reject_queries=ALL")


def crash_the_target(scene: Scene) -> None:
    scene.lab.nodes[1].kill()


def edit_by_hand(scene: Scene) -> None:
    scene.lab.sql(HAND_EDIT.format(host=scene.lab.nodes[2].host))


def save_by_hand(scene: Scene) -> None:
    scene.lab.sql("SAVE MYSQL SERVERS TO DISK")


def keep_the_transaction_open(scene: Scene) -> None:
    time.sleep(3)


class Fault(NamedTuple):
    title: str
    strike: Callable[[Scene], None]
    needs_relay: bool = False


FAULTS = [
    Fault("Ctrl+C", interrupt),
    Fault("SIGKILL", kill),
    Fault("Suspended for 3 s", suspend),
    Fault("Suspended while a colleague recovers and promotes", suspend_while_a_colleague_acts),
    Fault("The admin connection is reset", reset_the_link, needs_relay=True),
    Fault("The admin link freezes for 4 s", freeze_the_link, needs_relay=True),
    Fault("A proxy crashes and restarts", restart_a_proxy),
    Fault("The target starts rejecting queries", make_the_target_reject),
    Fault("The target crashes", crash_the_target),
    Fault("Somebody edits a server row", edit_by_hand),
    Fault("Somebody saves servers to disk", save_by_hand),
    Fault("A transaction outlasts the pause", keep_the_transaction_open),
]
