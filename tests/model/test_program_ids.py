"""Which bodies may read the insert id of an earlier statement."""

import pytest

from proxydeck.clients.insert_ids import id_readers
from proxydeck.model.stored_programs import AutoColumn, NodePrograms, Program, ProgramKind

OWN = "INSERT INTO orders (note) VALUES ('a; END IF');"
READ = "INSERT INTO lines (parent) VALUES (LAST_INSERT_ID());"
HARMLESS = [
    "UPDATE t SET n = n + 1; -- execute this daily",
    "SELECT @@session.time_zone, identity FROM people;",
    f"{OWN} {READ}",
    f"DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; END; {OWN} IF a THEN DO 1; ELSE {READ} END IF;",
    f"IF a THEN {OWN} {READ} END IF;",
    f"INSERT INTO app.orders VALUES (NULL, 1); {READ}",
    f"INSERT INTO app.orders VALUES ( ); {READ}",
    f"INSERT INTO `orders` SET note = 1; {READ}",
    f"{OWN} CALL inner_reader();",
    "UPDATE seq SET n = LAST_INSERT_ID(n + 1); SELECT LAST_INSERT_ID();",
]
READING = [
    READ,
    "SET x = @@session.identity;",
    "SET x = @@last_insert_id;",
    "SET x = @@session . `identity`;",
    "SET x = @@LOCAL /* why */ . -- not\n 'identity';",
    f"{READ} {OWN}",
    f"IF a THEN {OWN} END IF; {READ}",
    f"IF a THEN {OWN} ELSE {READ} END IF;",
    f"IF a THEN IF b THEN DO 1; END IF; {OWN} END IF; {READ}",
    f"w: WHILE a DO {OWN} END WHILE; {READ}",
    f"DECLARE CONTINUE HANDLER FOR 1062 DO 1; {OWN} {READ}",
    f"DECLARE EXIT HANDLER FOR 1062 {OWN} {READ}",
    f"INSERT INTO log (note) VALUES (1); {READ}",
    f"INSERT INTO orders (id, note) VALUES (7, 1); {READ}",
    f"INSERT INTO orders VALUES (7, 1); {READ}",
    f"INSERT IGNORE INTO orders (note) VALUES (1); {READ}",
    f"INSERT INTO orders (note) SELECT 1 FROM t; {READ}",
    f"INSERT INTO orders (note) VALUES (1) ON DUPLICATE KEY UPDATE note = 2; {READ}",
    f"/* {OWN} */ {READ}",
    f"IF a THEN {OWN} --\nEND IF;\n{READ}",
    # The server has dropped the escapes, so that the call seems to be inside a string.
    f"SET a = 'x ' y'; {READ} SET b = 'x ' y';",
    "PREPARE s FROM @text; EXECUTE s;",
    "EXECUTE IMMEDIATE text;",
    "CALL other.Inner_Reader;",
]


@pytest.mark.parametrize("body", HARMLESS + READING)
def test_a_procedure_reads_an_earlier_id_unless_it_has_surely_made_its_own(body):
    outer = Program(ProgramKind.PROCEDURE, "app", "outer", f"BEGIN {body} END")
    inner = Program(ProgramKind.PROCEDURE, "app", "inner_reader", READ)
    node = NodePrograms((outer, inner), auto_columns={("app", "orders"): AutoColumn("id", True)})
    assert (outer in dict(id_readers(node))) == (body in READING)
