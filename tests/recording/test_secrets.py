"""A recording holds no secret, even when it is not redacted."""

import gzip
from contextlib import suppress

import pytest

from proxydeck.model.frame import Table
from proxydeck.model.tables import catalog
from proxydeck.model.tables.secrets import mask
from tests.lab import SqlError
from tests.recording.helpers import with_tables, write

SECRET = "pwrowan8264"
MISTAKES = [
    f"CREATE USER z IDENTIFIED BYY '{SECRET}'",
    f"CREATE USER z IDENTIFED BY '{SECRET}'",
    f"CREATE USER z IDENTIFIED BY {SECRET}",
    f"/* deploy */ alter user z identified by 'it's{SECRET}'",
    f"GRANT ALL ON app.* TO z IDENTIFIED BY `{SECRET}`",
    f"SET PASSWORD FOR z = {SECRET}",
    f"CHANGE MASTER TO MASTER_PASSWORD={SECRET}",
]


def masked(table, column, text):
    return mask(table, Table((column,), ((text,),))).rows[0][0]


@pytest.mark.parametrize("statement", MISTAKES)
def test_a_mistyped_statement_leaves_no_password_in_a_session_or_a_digest(statement):
    assert SECRET not in masked(catalog.SESSIONS, "info", statement)
    assert SECRET not in masked(catalog.DIGESTS, "digest_text", statement)
    assert SECRET not in masked(catalog.NODE_SESSIONS, "info", statement)
    assert SECRET not in masked(catalog.QUERY_COUNTS, "digest_text", statement)
    assert SECRET not in masked(catalog.SEEN_STATEMENTS, "digest_text", statement)


def test_a_password_in_a_url_is_cut_and_other_statements_stay():
    assert SECRET not in masked(catalog.SESSIONS, "info", f"CREATE TABLE t CONNECTION='mysql://z:{SECRET}@db/a/t'")
    for text in ("SELECT id FROM user WHERE password = ?", "SELECT * FROM grants", "CREATE TABLE user (id INT)"):
        assert masked(catalog.DIGESTS, "digest_text", text) == masked(catalog.SESSIONS, "info", text) == text


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        (f"syntax to use near 'BYY '{SECRET}'' at line 1", "syntax to use near '********' at line 1"),
        (f"syntax to use near 'x' at line 1 {SECRET}' at line 2", "syntax to use near '********' at line 2"),
        (f"syntax to use near 'BYY\n'{SECRET}", "syntax to use near '********"),
        (f"Duplicate entry '{SECRET}' for key 'token'", "Duplicate entry '********' for key 'token'"),
        (f"Incorrect integer value: '{SECRET}' for column 'n'", "Incorrect integer value: '********' for column 'n'"),
        (f"String '{SECRET}' is too long for MASTER_PASSWORD", "String '********' is too long for MASTER_PASSWORD"),
        ("Table 'app.absent' doesn't exist", "Table 'app.absent' doesn't exist"),
    ],
)
def test_an_error_keeps_its_words_without_what_it_quotes(error, kept):
    assert masked(catalog.ERRORS, "last_error", error) == masked(catalog.ERROR_TOTALS, "last_error", error) == kept


@pytest.mark.parametrize("layer", ["", "runtime_", "disk."])
def test_tokens_and_keys_among_the_variables_are_replaced(layer):
    secret = ["mcp-config_endpoint_auth", "genai-llm_provider_key", "genai-llm_provider_url", "pgsql-monitor_password"]
    plain = ["mysql-ssl_p2s_key", "admin-hash_passwords", "mysql-default_authentication_plugin", "genai-max_tokens"]
    table = Table(("variable_name", "variable_value"), tuple((name, SECRET) for name in secret + plain))
    assert [name for name, value in mask(f"{layer}global_variables", table).rows if value == SECRET] == plain


@pytest.mark.parametrize("statement", MISTAKES[:4], ids=range(4))
def test_a_clients_mistake_leaves_no_password_in_a_recording(real_lab, tmp_path, statement):
    real_lab.sql("SELECT * FROM stats_mysql_errors_reset", "SELECT * FROM stats_mysql_query_digest_reset")
    with suppress(SqlError):
        real_lab.client().sql(statement)
    real_lab.wait_until(lambda: SECRET in str(real_lab.sql("SELECT last_error FROM stats_mysql_errors")))
    assert real_lab.run("record", tmp_path / "now.rec", "--duration", "1").returncode == 0
    recorded = gzip.decompress((tmp_path / "now.rec").read_bytes()).decode()
    assert "error in your SQL syntax" in recorded and catalog.ERROR_TOTALS in recorded and SECRET not in recorded


@pytest.mark.parametrize(
    "statement",
    [
        f"UPDATE wp_users SET user_pass = MD5('{SECRET}') WHERE id = 7",
        f"/* it's me */ SELECT AES_ENCRYPT(`a'b`, \"{SECRET}\") FROM t WHERE id = 7",
        f"/*!50000 UPDATE t SET id = 7, a = 'it\\'s''{SECRET}",
    ],
)
def test_a_running_statement_is_recorded_without_its_quoted_values(incident, tmp_path, statement):
    frame = with_tables(incident[0], **{catalog.SESSIONS: Table(("SessionID", "info"), (("1", statement),))})
    [recorded] = write(tmp_path / "now.rec", [frame]).frames()
    text = recorded.proxies[0].tables[catalog.SESSIONS].rows[0][1]
    assert SECRET not in text and "id = 7" in text
