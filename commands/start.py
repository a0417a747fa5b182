"""The command's entry point. It does what must come before the first import, to keep a monitoring probe quick."""

import gc
import sys


def main() -> None:
    # Importing makes many objects and no garbage, so collecting after every 700 only costs time.
    gc.set_threshold(50_000)
    # Only the pure-Python driver is used. This spares it the loading of its C extension.
    sys.modules.setdefault("_mysql_connector", None)  # type: ignore[arg-type]
    from proxydeck.commands import main as command

    try:
        command.main()
    finally:
        # Nor is there anything to gain from a last collection at exit.
        gc.freeze()
