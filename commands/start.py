"""The command's entry point. It does what must come before the first import, to keep a monitoring probe quick."""

import gc
import sys


def main() -> None:
    # Importing makes many objects and no garbage, so collecting after every 700 only costs time.
    gc.set_threshold(200_000)
    # Only the pure-Python driver is used, so this stops the driver from loading its C extension.
    sys.modules.setdefault("_mysql_connector", None)  # type: ignore[arg-type]
    from proxydeck.commands import main as command

    try:
        command.main()
    finally:
        # This skips the last garbage collection at exit, which would only cost time.
        gc.freeze()
