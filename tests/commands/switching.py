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
    client = lab.client()
    client.sql("BEGIN", "INSERT INTO ledger (id) VALUES (-1)")
    return client


def in_hold(lab):
    return lab.sql("SELECT 1 FROM stats_mysql_connection_pool WHERE status='OFFLINE_SOFT'")
