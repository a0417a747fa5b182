"""`kill --node` on real servers that do not simply obey, and the lock of Percona's backups."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from proxydeck import topology
from proxydeck.actions.verbs import kill
from proxydeck.clients.locks import NodeSession
from proxydeck.connect.server import ServerLink
from proxydeck.model.address import Address
from proxydeck.model.config import Kind
from proxydeck.model.frame import NodeFrame
from proxydeck.observe.before_restart import read_backup
from tests.commands.test_on_call import done
from tests.commands.test_outages import direct
from tests.lab import DBA, Client, SqlError, wait_until


def test_a_session_on_a_rejecting_node_is_ended(lab):
    db3 = lab.nodes[2]
    with direct(db3, "BEGIN", "SELECT * FROM hot FOR UPDATE") as session:
        db3.sql("SET GLOBAL wsrep_reject_queries = ALL")
        done(lab, "kill", session, "--node", "db3")
        assert not db3.sql(f"SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = {session}")


def advice_after_refusal(killer, session, user, query=""):
    """What is said to `killer`, a client that the server does not let end the session."""
    with pytest.raises(SqlError, match="1095"):
        killer.sql(f"KILL {session}")
    values = dict(killer.sql("SHOW VARIABLES LIKE 'version'") + killer.sql("SHOW STATUS LIKE 'wsrep_local_state'"))
    node = topology.TOPOLOGIES[Kind.PLAIN].node(NodeFrame(Address("", 0), values=values))
    listed = NodeSession(int(session), user, Address("", 0), "", "Query", 0, query, "", None)
    return " ".join(kill.why_denied(node, listed, "\n".join(row[0] for row in killer.sql("SHOW GRANTS"))))


def test_a_schema_change_is_named_as_the_cause(mariadb):
    mariadb.sql("USE app", "CREATE OR REPLACE TABLE altered (id INT PRIMARY KEY) SELECT seq AS id FROM seq_1_to_100")
    alter = "ALTER TABLE app.altered ADD slow CHAR(64) AS (SHA2(REPEAT(id, 2000000), 256)) PERSISTENT"
    copying = "SELECT ID FROM information_schema.PROCESSLIST WHERE STATE = 'copy to tmp table'"
    with Client(mariadb.address, DBA) as killer, ThreadPoolExecutor() as pool:
        altering = pool.submit(mariadb.sql, alter, "DROP TABLE app.altered")
        [(session,)] = wait_until(lambda: killer.sql(copying))
        assert advice_after_refusal(killer, session, "root", alter) == kill.SCHEMA_CHANGE
        altering.result()


@pytest.mark.parametrize(
    ("granted", "advised"),
    [("PROCESS, CONNECTION_ADMIN", ["SYSTEM_USER"]), ("PROCESS", ["CONNECTION_ADMIN", "SYSTEM_USER"])],
)
def test_mysql_8_protects_an_administrators_session(mysql8, granted, advised):
    administrator, killer = mysql8.account(), mysql8.account()
    mysql8.sql(f"GRANT SYSTEM_USER ON *.* TO {administrator.user}", f"GRANT {granted} ON *.* TO {killer.user}")
    with Client(mysql8.address, administrator, tls=True) as victim, Client(mysql8.address, killer, tls=True) as client:
        [(number,)] = victim.sql("SELECT CONNECTION_ID()")
        advice = advice_after_refusal(client, number, administrator.user)
        assert [name for name in ("CONNECTION_ADMIN", "SYSTEM_USER") if name in advice] == advised
        mysql8.sql(f"GRANT {', '.join(advised)} ON *.* TO {killer.user}")
        with Client(mysql8.address, killer, tls=True) as again:
            again.sql(f"KILL {number}")


@pytest.mark.parametrize(("lock_type", "is_backup"), [("SHARED", True), ("INTENTION_EXCLUSIVE", False)])
async def test_the_lock_of_perconas_backups_is_seen(mysql8, lock_type, is_backup):
    """The row of Percona's server is imitated. Any write to a MyISAM table takes the second kind of lock."""
    mysql8.sql(
        "DROP DATABASE IF EXISTS imitated",
        "CREATE DATABASE imitated",
        "CREATE TABLE imitated.threads SELECT 1 AS THREAD_ID, 77 AS PROCESSLIST_ID",
        "CREATE TABLE imitated.metadata_locks "
        f"SELECT 1 AS OWNER_THREAD_ID, 'BACKUP TABLES' AS OBJECT_TYPE, '{lock_type}' AS LOCK_TYPE",
    )

    class Imitating(ServerLink):
        async def query(self, sql):
            return await super().query(sql.replace("performance_schema.", "imitated."))

    login = mysql8.account()
    mysql8.sql(f"GRANT ALL ON *.* TO {login.user}")
    with closing(Imitating(mysql8.address, login, 10, admin=False)) as link:
        found = await read_backup(link, NodeFrame(mysql8.address), topology.TOPOLOGIES[Kind.GALERA])
    assert found == ("has a backup lock, which session 77 holds" if is_backup else None)
