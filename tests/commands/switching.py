"""For the tests that move the writer on a real ProxySQL."""

import contextlib
import json
import threading

from tests.lab import SqlError


def act(lab, *args, code=0, **options):
    result = lab.run(*args, "--yes", "--format", "json", **options)
    assert result.returncode == code and "was edited again" not in result.stdout, result.stderr
    return json.loads(result.stdout)


def assert_unharmed(lab, result, writers):
    assert (result.failed_writes, result.failed_reads, result.writers) == ([], [], writers)
    lab.wait_until(lambda: set(result.acknowledged) <= set(lab.ledger()))


def open_transaction(lab):
    """It writes the row -1. The UPDATE returns no insert id, which would be waited for before a pause, not in one."""
    client = lab.client()
    lab.nodes[0].sql("REPLACE INTO app.ledger (id) VALUES (-2)")
    client.sql("BEGIN", "UPDATE ledger SET id = -1 WHERE id = -2")
    return client


def in_pause(lab):
    return lab.sql("SELECT 1 FROM stats_mysql_connection_pool WHERE status='OFFLINE_SOFT'")


def keep_the_pause_open(lab):
    """Keeps the next pause open under traffic, for about a second. Returns a function that lets it end.

    A pause that holds clients is given up at once for an old or an idle transaction, so these stay young and busy.
    """
    over = threading.Event()

    def work(client, statements):
        with contextlib.suppress(SqlError, OSError), lab.proxy.connect() as admin:
            while not over.is_set():
                client.sql("BEGIN")
                left = statements
                while (left > 0 or in_pause(admin)) and not over.wait(0.05):
                    client.sql("DO 1")
                    left -= 1
                client.sql("ROLLBACK")
        client.close()

    # Their lengths differ, so that a pause does not begin while both are between two transactions.
    for statements in (4, 5):
        threading.Thread(target=work, args=(lab.client(), statements), daemon=True).start()
    return over.set
