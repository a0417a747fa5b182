"""Findings about the sessions and statements that would block a switch."""

from proxydeck.rules.driver_rules import READS_SYSTEM_VARIABLES
from proxydeck.rules.new_programs import COMMENT
from tests.doctor.world import case

MARIADB_JAVA = (
    "set sql_mode=CONCAT(@@sql_mode,',STRICT_TRANS_TABLES'),session_track_system_variables = "
    "CONCAT(@@global.session_track_system_variables,',tx_isolation'),time_zone='+00:00',NAMES utf8mb4"
)
INSERT = "INSERT INTO orders (node) VALUES ('x')"
EMBEDDED = "INSERT INTO lines VALUES (LAST_INSERT_ID())"
GENERAL_RULE = (
    "INSERT INTO mysql_query_rules (rule_id, active, match_digest, multiplex) "
    f"VALUES (0, 1, '{READS_SYSTEM_VARIABLES}', 2)"
)


def idle_after(w, *statements, clients=1):
    for _ in range(clients):
        w.sim.client().sql(*statements)
    w.clock.advance(2)


@case("driver-pins", "warning", "app runs `SELECT @@sql_mode`. It only reads system variables")
def start_up_query(w, bad):
    idle_after(w, "SELECT @@sql_mode" if bad else "SELECT @@version")


@case("driver-pins", "warning", "Pinned now: 2 sessions of app from 192.0.2.7")
def session_tracking(w, bad):
    idle_after(w, MARIADB_JAVA if bad else "SET sql_notes = 0", clients=2)


@case("driver-pins", "info", "app runs `DO @@hostname`")
def a_driver_that_nobody_listed_and_that_has_left(w, bad):
    w.sim.admin.pool.demand.clear()
    w.sim.client().sql("DO @@hostname" if bad else "DO @mine").close()


@case("driver-pins", "warning", "SELECT @@sql_mode")
def a_rule_that_is_never_reached(w, bad):
    w.load(GENERAL_RULE.replace("(0,", "(9,") if bad else GENERAL_RULE)
    idle_after(w, "SELECT @@sql_mode")


@case("pinned-sessions", "warning", "3 sessions of app from 192.0.2.7 on db1:3306: pinned by temporary table, through")
def real_state(w, bad):
    idle_after(w, "CREATE TEMPORARY TABLE t (n INT)" if bad else "BEGIN", clients=3)


@case("pinned-sessions", "warning", "pinned because mysql-multiplexing is off")
def no_multiplexing(w, bad):
    w.variables(multiplexing="false" if bad else "true")
    idle_after(w, "UPDATE t SET n = 1")


@case("pinned-sessions", "info", "does not list the sessions behind 1 connection to the readers")
def older_and_unlisted(w, bad):
    w.sim.admin.pool.demand.clear()
    idle_after(w, "SELECT @@sql_mode" if bad else "SELECT 1", "UPDATE t SET n = 1")
    w.load(GENERAL_RULE)


@case(
    "long-transactions", "warning", "for up to 1m: 1 session of batch from 192.0.2.7, idle, probably in a transaction"
)
def forgotten_transaction(w, bad):
    w.sim.pin(w.db1, user="batch", age=90 if bad else 3, flags=0)


@case("connection-state", "warning", "app runs `SELECT ROW_COUNT()`")
def previous_statement(w, bad):
    idle_after(w, "SELECT SQL_CALC_FOUND_ROWS 1", "SELECT ROW_COUNT()" if bad else "SELECT FOUND_ROWS()")


@case("connection-state", "warning", "can begin from the mode that `SET sql_mode")
def inherited_mode(w, bad):
    idle_after(w, "SET sql_mode=CONCAT(@@sql_mode,',ANSI')", "SET sql_mode = ''" if bad else "SET time_zone = 'UTC'")


@case("leaked-state", "warning", "the procedure app.stage may leave a temporary table")
def left_by_a_procedure(w, bad):
    w.db1.programs.add("procedure", "stage", f"CREATE {'TEMPORARY ' * bad}TABLE t (n INT)")
    idle_after(w, "CALL stage()")


@case("leaked-state", "warning", "app runs `CREATE OR REPLACE TEMPORARY TABLE t (n INT)`")
def overlooked_temporary_table(w, bad):
    idle_after(w, f"CREATE {'OR REPLACE ' * bad}TEMPORARY TABLE t (n INT)")


@case("leaked-state", "warning", "app runs `BEGIN NOT ATOMIC SET time_zone")
def overlooked_setting(w, bad):
    idle_after(w, "BEGIN NOT ATOMIC SET time_zone = '+01:00'; END" if bad else "BEGIN NOT ATOMIC SET n = 1; END")


@case("leaked-state", "warning", "MariaDB keeps the role")
def role_on_a_recycled_connection(w, bad):
    idle_after(w, "SET ROLE manager" if bad else "UPDATE people SET role = @@port")


@case("unknown-program", "warning", "the procedure app.stage may leave a temporary table")
def made_on_a_node(w, bad):
    w.load(f"INSERT INTO mysql_query_rules (rule_id, active, digest, comment) VALUES (90, 1, '0x1', '{COMMENT}')")
    w.db1.programs.add("procedure", "stage", f"CREATE {'TEMPORARY ' * bad}TABLE t (n INT)")


@case("last-insert-id", "warning", "mysql-query_digests_max_digest_length cuts `UPDATE t")
def long_write(w, bad):
    idle_after(w, INSERT, f"{'UPDATE t SET' if bad else 'SELECT'} {'a = b, ' * 400} c = 1")


@case("last-insert-id", "warning", "mysql-query_digests is off")
def no_digests(w, bad):
    w.variables(query_digests="false" if bad else "true")


@case("last-insert-id", "warning", "inside another statement: `INSERT INTO lines VALUES (LAST_INSERT_ID())`")
def embedded(w, bad):
    idle_after(w, INSERT, EMBEDDED if bad else "SELECT LAST_INSERT_ID()")


@case("last-insert-id", "critical", "gets another session's id")
def embedded_with_the_delay_off(w, bad):
    w.variables(auto_increment_delay_multiplex=0)
    idle_after(w, INSERT, EMBEDDED if bad else "SELECT LAST_INSERT_ID()")


@case("last-insert-id", "warning", "the procedure app.add_lines reads the last insert id of an earlier statement")
def procedure(w, bad):
    w.db1.programs.add("procedure", "add_lines", EMBEDDED if bad else INSERT)
    idle_after(w, INSERT, "CALL add_lines()")


@case("last-insert-id", "info", "It needs `GRANT REFERENCES, SHOW VIEW, TRIGGER ON *.*`")
def programs_out_of_sight(w, bad):
    w.db1.programs.visible = not bad
    idle_after(w, INSERT)


@case("old-writer-in-use", "warning", "db2 is not the writer, but 1 session can write there")
def left_behind(w, bad):
    w.sim.pin(w.db2 if bad else w.db1)


@case("switch-leftovers", "warning", "mysql-auto_increment_delay_multiplex=0 (usually 5), rule -1")
def cut_off(w, bad):
    mark = "[proxydeck:temporary mysql-auto_increment_delay_multiplex=5/0]" if bad else "ours"
    columns = "rule_id, active, match_pattern, error_msg, comment"
    w.load(f"INSERT INTO mysql_query_rules ({columns}) VALUES (-1, 1, 'LAST_INSERT_ID', 'no', '{mark}')")
    w.variables(auto_increment_delay_multiplex=0)
