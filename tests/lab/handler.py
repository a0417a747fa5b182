"""Percona's pxc_scheduler_handler in front of MariaDB nodes that have been given the variable pxc_maint_mode."""

import subprocess
from pathlib import Path

from tests.lab.accounts import ADMIN
from tests.lab.config import READER, WRITER
from tests.lab.galera import Galera
from tests.lab.topologies import rows

_SETTINGS = """
[pxccluster]
activeFailover = 1
failBack = false
checkTimeOut = 4000
mainSegment = 0
hgW = {writer}
hgR = {reader}
configHgRange = {offset}
maintenanceHgRange = {parking}
singlePrimary = true
maxNumWriters = 1
writerIsAlsoReader = 1
retryUp = 0
retryDown = 2
clusterId = 10

[proxysql]
host = "{proxy.host}"
port = {proxy.port}
user = "{admin.user}"
password = "{admin.password}"
lockfilepath = "{folder}"

[global]
logLevel = "error"
logTarget = "stdout"
lockfiletimeout = 5
"""


def nodes_with_maintenance_mode(site):
    """Compiling the plugin takes a C compiler and the server's headers, which Debian has in libmariadbd-dev."""
    source, headers = Path(__file__).with_name("pxc_maint_mode.c"), "/usr/include/mariadb/server"
    flags = ["-shared", "-fPIC", "-DMYSQL_DYNAMIC_PLUGIN", f"-I{headers}"]
    subprocess.run(["cc", *flags, source, "-o", site.folder / "pxc.so"], check=True)
    return Galera(site, f"--plugin-dir={site.folder}", "--plugin-load-add=pxc.so")


def installed(lab, binary, offset=8000, parking=9000):
    """The admin SQL of an installation as the handler's manual has it, in which the job names no hostgroup."""
    folder = lab.galera.site.folder
    values = {"writer": WRITER, "reader": READER, "offset": offset, "parking": parking, "folder": folder}
    (folder / "config.toml").write_text(_SETTINGS.format(proxy=lab.proxy, admin=ADMIN, **values))
    lab.galera.reset()
    # It connects to this database.
    lab.nodes[0].sql("GRANT SELECT ON performance_schema.* TO monitor")
    job = f"(10, 1000, '{binary}', '--configfile=config.toml', '--configpath={folder}')"
    hostgroups = (WRITER, READER, offset + WRITER, offset + READER)
    return [
        *(rows(group, [node], weight=1000 - place) for group in hostgroups for place, node in enumerate(lab.nodes)),
        f"INSERT INTO scheduler (id, interval_ms, filename, arg1, arg2) VALUES {job}",
    ]
