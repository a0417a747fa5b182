"""For the tests that move the writer on a real ProxySQL."""

import json


def act(lab, *args, code=0, **options):
    result = lab.run(*args, "--yes", "--format", "json", **options)
    assert result.returncode == code, result.stderr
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
