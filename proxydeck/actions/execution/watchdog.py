"""Starting the process that ends a handover if the action's own is killed. `verbs/stand_in.py` is what it does."""

import asyncio
import contextlib
import pickle
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from proxydeck.actions.halt import Halt
from proxydeck.actions.planning.plan import Options
from proxydeck.frozen import frozen
from proxydeck.settings.values import Settings

READY = b"ready\n"
_STARTS_WITHIN = 30


@frozen
class Orders:
    settings: Settings | None
    journal: Path
    entry: str
    options: Options


StandBy = Callable[[Orders], contextlib.AbstractAsyncContextManager[None]]


@contextlib.asynccontextmanager
async def second_process(orders: Orders) -> AsyncIterator[None]:
    """It has a session of its own, so no signal to the terminal's processes reaches it.

    The passwords go through a pipe, whose end then tells it that this process has died.
    """
    if orders.settings is None:
        yield
        return
    command, pipe = [sys.executable, "-m", "proxydeck.actions.verbs.stand_in"], subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0, cwd="/", start_new_session=True
        )
    except OSError as error:
        raise _not_started(error.strerror or "") from None
    with process:
        assert process.stdin and process.stdout
        try:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(pickle.dumps(orders))
            answer = asyncio.ensure_future(asyncio.to_thread(process.stdout.readline))
            if not (await asyncio.wait([answer], timeout=_STARTS_WITHIN))[0] or answer.result() != READY:
                raise _not_started("it did not get ready")
            yield
        finally:
            process.kill()


def _not_started(why: str) -> Halt:
    return Halt.stop(f"The process that would end the pause if this one were killed cannot be started: {why}.")
