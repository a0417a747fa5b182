"""The operator's command, in a real shell."""

import asyncio
import os

import pytest

from proxydeck.actions.halt import Halt
from proxydeck.actions.switch import command
from proxydeck.actions.verbs.restart.record import CommandProcess
from proxydeck.model.address import Address
from tests.lab import async_wait_until, run


async def shell(text, timeout=30, stop=None, processes=None, **variables):
    async def announce(process):
        if processes is not None:
            processes.append(process)

    return await command.run_command(
        text, {"PATH": os.defpath, **variables}, timeout, stop or asyncio.Event(), announce
    )


async def test_a_name_is_data_and_the_output_goes_to_stderr(capfd):
    variables = command.node_variables(Address("db1", 3306), "$(echo run); 'x")
    assert await shell('cat; echo "$PROXYDECK_NODE_NAME" $PROXYDECK_NODE_PORT', **variables) is None
    assert capfd.readouterr() == ("", "$(echo run); 'x 3306\n")


@pytest.mark.parametrize(("text", "failure"), [("exit 7", "status 7"), ("kill -9 $$", "signal 9"), ("if", "status 2")])
async def test_failures(text, failure):
    assert failure in await shell(text)


async def test_a_command_that_hangs_is_ended():
    processes = []
    assert "--command-timeout" in await shell("exec sleep 600", timeout=0.05, processes=processes)
    assert command.is_running(processes[0]) is False


async def test_an_interruption_ends_the_processes_that_ignore_it(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "_GRACE", 0.1)
    stop, processes, fifo = asyncio.Event(), [], tmp_path / "fifo"
    os.mkfifo(fifo)
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as output:
        text = f"(trap '' TERM; echo ready; sleep 600) > {fifo} & wait"
        running = asyncio.ensure_future(shell(text, stop=stop, processes=processes))
        await async_wait_until(output.read)
        assert command.is_running(processes[0])
        assert command.is_running(CommandProcess("another machine", processes[0].pid)) is None
        stop.set()
        assert "interrupted" in await running
        # The end of the file comes only when no process has it open.
        await async_wait_until(lambda: output.read() == b"")


async def test_a_command_that_could_not_be_recorded_never_runs(tmp_path):
    async def refuse(process):
        await async_wait_until(lambda: command.is_running(process))
        raise Halt.stop("The lock is lost.")

    with pytest.raises(Halt):
        await command.run_command(f": > {tmp_path}/ran", {}, 30, asyncio.Event(), refuse)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--command", " "], "--command is empty"), (["--command", "true", "--stop-timeout", "nan"], "--stop-timeout")],
)
def test_bad_arguments(arguments, cause, tmp_path):
    result = run("restart", "--socket", tmp_path / "absent.sock", *arguments)
    assert (result.returncode, cause in result.stderr, "Traceback" in result.stderr) == (2, True, False)
