"""How a command ends when it cannot give its result."""

import json
import os
import socket
import subprocess

import pytest

from proxydeck.recording import demos
from tests.lab import run
from tests.lab.lab import COMMAND, environment

RECORDING = str(demos.open_demo("healthy").path)


@pytest.fixture
def dead_proxy():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("status --format json", 4, "connection refused"),
        ("promote db2 --yes --format=JSON", 4, "connection refused"),
        ("status --format json --profile absent", 2, "absent"),
        ("status --bogus --format json", 2, "No such option"),
        ("promote --format json", 2, "Missing argument"),
        ("wait db1 --until never --format tsv --format json", 2, "never"),
        ("statsu --format json", 2, "No such command"),
        ("status --format json -p pw-sloe-7741", 2, "without a space"),
    ],
)
def test_an_error_is_a_json_object_when_json_was_asked_for(dead_proxy, arguments, code, cause):
    result = run(*arguments.split(), env={"PROXYDECK_HOST": dead_proxy})
    document = json.loads(result.stdout)
    assert (result.returncode, document["schema"], document["error"]["exit_code"]) == (code, 1, code)
    assert cause in document["error"]["message"] and cause in result.stderr
    assert "pw-sloe" not in result.stdout


@pytest.mark.parametrize("arguments", ["status --bogus", "status --format json --format tsv"])
def test_in_other_formats_an_error_leaves_stdout_empty(dead_proxy, arguments):
    result = run(*arguments.split(), env={"PROXYDECK_HOST": dead_proxy})
    assert result.stderr and result.stdout == ""


def test_an_error_late_in_a_command_leaves_one_json_object():
    result = run("log", "--changes", "--cluster", "absent", "--from", RECORDING, "--format", "json")
    assert json.loads(result.stdout)["error"]["exit_code"] == result.returncode == 2


def test_diff_names_the_proxy_that_it_could_not_compare(lab, dead_proxy):
    result = lab.run("diff", "servers", "--exit-code", "--format", "json", "-h", f"{lab.proxy},{dead_proxy}")
    document = json.loads(result.stdout)
    assert (result.returncode, document["differences"]) == (4, [])
    assert dead_proxy in document["error"]["message"]


def write_to(target, arguments, unbuffered=None):
    command = [COMMAND, *arguments.split(), "--from", RECORDING]
    env = environment({"PYTHONUNBUFFERED": unbuffered})
    return subprocess.run(command, stdout=target, stderr=subprocess.PIPE, text=True, env=env, timeout=60)


@pytest.mark.parametrize("unbuffered", [None, "1"])
@pytest.mark.parametrize("arguments", ["status", "log --format json", "status --help"])
def test_a_full_disk_is_one_line_and_exit_2(arguments, unbuffered):
    with open("/dev/full", "w") as full:
        result = write_to(full, arguments, unbuffered)
    assert result.returncode == 2
    assert result.stderr.startswith("proxydeck: Cannot write the output: No space left on device.")
    assert result.stderr.count("\n") == 1


def test_an_action_keeps_its_exit_code_on_a_full_disk():
    with open("/dev/full", "w") as full:
        result = write_to(full, "reweight db3 700 --dry-run --format tsv")
    assert result.returncode == 0 and "Cannot write the output" in result.stderr


def test_a_reader_that_has_gone_is_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        result = write_to(pipe, "status")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_closed_stdout_gives_no_traceback():
    result = run("status", "--from", RECORDING, preexec_fn=lambda: os.close(1))
    assert (result.returncode, result.stderr) == (0, "")
