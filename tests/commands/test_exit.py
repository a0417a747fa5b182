"""The exit code is the command's own, whatever a C library does as the process ends."""

import subprocess
import sys

import pytest

WITH_A_CLEANUP_THAT_ABORTS = """
import ctypes
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.abort, None, None)
from proxydeck.commands.start import main
main()
"""


@pytest.mark.parametrize(("argument", "code", "said"), [("--version", 0, "proxydeck"), ("--mistyped", 2, "--mistyped")])
def test_the_cleanup_of_a_c_library_cannot_change_the_exit_code(argument, code, said):
    done = subprocess.run([sys.executable, "-c", WITH_A_CLEANUP_THAT_ABORTS, argument], capture_output=True, text=True)
    assert done.returncode == code and said in done.stdout + done.stderr
