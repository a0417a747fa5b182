"""The lab's logins. Each password is distinctive, so that a test can look for it in any output."""

from proxydeck.settings.values import Login

# On the nodes.
MONITOR = Login("monitor", "pw-heron-4417")
APP = Login("app", "pw-quince-9052")
DBA = Login("dba", "pw-basalt-2768")
REPLICATION = Login("copyist", "pw-marten-3305")

# On the proxies. ProxySQL takes `admin` and `stats` from 127.0.0.1 and its socket only.
ADMIN = Login("radmin", "pw-tundra-6381")
LOCAL_ADMIN = Login("admin", "pw-fennel-1594")
STATS = Login("stats", "pw-osprey-7826")

PASSWORDS = tuple(login.password for login in (MONITOR, APP, DBA, REPLICATION, ADMIN, LOCAL_ADMIN, STATS))
