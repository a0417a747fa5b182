"""The command's entry point. It does what must come before the first import, to keep a monitoring probe quick."""

import atexit
import gc
import os
import sys


def main() -> None:
    exit_codes: list[int] = []
    # What is registered first is run last.
    atexit.register(_leave, exit_codes)
    # Importing makes many objects and no garbage, so collecting after every 700 only costs time.
    gc.set_threshold(200_000)
    # Only the pure-Python driver is used, so this stops the driver from loading its C extension.
    sys.modules.setdefault("_mysql_connector", None)  # type: ignore[arg-type]
    from proxydeck.commands import main as command

    try:
        command.main()
    except SystemExit as ending:
        if not isinstance(ending.code, str):
            exit_codes.append(ending.code or 0)
        raise
    finally:
        # This skips the last garbage collection at exit, which would only cost time.
        gc.freeze()


def _leave(exit_codes: list[int]) -> None:
    """End without the C libraries' cleanup. OpenSSL's can abort the process while a connection's thread is ending."""
    if exit_codes:
        os._exit(exit_codes[0])
