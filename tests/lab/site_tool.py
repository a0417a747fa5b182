"""Stands in for a site's own tool under `promote --command`.

Its arguments are the steps: close, open and repoint. `stray` first makes a write that the new primary misses.
`linger` leaves the new primary writable with its replication stopped, for one or two checks of its lag.
"""

import os
import sys

from proxydeck.model.address import Address
from tests.lab.accounts import DBA, REPLICATION
from tests.lab.client import Client


def server(role):
    return Address(os.environ[f"PROXYDECK_{role}_HOST"], int(os.environ[f"PROXYDECK_{role}_PORT"]))


def main(steps):
    new, old = server("NODE"), server("OLD_PRIMARY")
    print("from", os.environ["PROXYDECK_OLD_PRIMARY_NAME"], "to", os.environ["PROXYDECK_NODE_NAME"])
    if "stray" in steps:
        Client(new, DBA).sql("STOP REPLICA")
        Client(old, DBA).sql("UPDATE app.hot SET n = n + 1")
    if "close" in steps:
        Client(old, DBA).sql("SET GLOBAL read_only = 1")
    if "linger" in steps:
        Client(new, DBA).sql("SET GLOBAL read_only = 0", "STOP REPLICA", "DO SLEEP(2.2)")
    if "open" in steps:
        Client(new, DBA).sql("STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = 0")
    others = {Address(f"{new.host[:-1]}{number}", new.port) for number in (1, 2, 3)} - {new}
    for client in (Client(each, DBA) for each in others if "repoint" in steps):
        source = f"SOURCE_HOST='{new.host}', SOURCE_PORT={new.port}"
        source += f", SOURCE_USER='{REPLICATION.user}', SOURCE_PASSWORD='{REPLICATION.password}'"
        change = f"CHANGE REPLICATION SOURCE TO {source}, SOURCE_AUTO_POSITION=1"
        if "MariaDB" in client.sql("SELECT @@version")[0][0]:
            change = f"CHANGE MASTER TO {source.replace('SOURCE', 'MASTER')}, MASTER_USE_GTID=current_pos"
        client.sql("STOP REPLICA", change, "START REPLICA")


if __name__ == "__main__":
    main(sys.argv[1:])
