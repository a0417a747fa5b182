"""Definitions that a split must fail, and others that look like them. The real servers and the planner get the same."""

EXISTING = (
    "CREATE TABLE old (v INT) ENGINE=MyISAM",
    "CREATE FUNCTION is_free() RETURNS INT NO SQL RETURN IS_FREE_LOCK('a')",
    "CREATE VIEW me AS SELECT CONNECTION_ID() AS id",
)
NAMES = ["is_free", "me", "old"]
NEED_THE_WRITER = (
    "CREATE TABLE n (v INT) ENGINE=MyISAM ROW_FORMAT=FIXED",
    "create table`n`(v int)engine='aria'",
    "-- don't drop\nCREATE TABLE n (v INT COMMENT 'it\\'s; new') /*!50100 ENGINE = MEMORY */",
    "CREATE TABLE n (v INT NOT NULL) ENGINE CSV",
    "CREATE TABLE n ENGINE=MyISAM AS SELECT 1",
    f"CREATE TABLE n (v INT /* {'long ' * 20_000} */) ENGINE=MyISAM PACK_KEYS=1",
    "CREATE TABLE n (v INT) PARTITION BY KEY (v) (PARTITION p ENGINE = MyISAM)",
    "ALTER TABLE t ENGINE=MyISAM",
    "ALTER IGNORE TABLE t ADD w INT, ENGINE = `Aria`",
    "CREATE TABLE n LIKE old",
    "CREATE TABLE IF NOT EXISTS n (LIKE `split`.`old`)",
    "RENAME TABLE t TO u, `old` TO n",
    "ALTER TABLE old RENAME TO n",
    "SET default_storage_engine = MyISAM",
    "SET STATEMENT default_storage_engine='Aria' FOR CREATE TABLE n (v INT)",
    "CREATE VIEW n AS SELECT * FROM old",
    "CREATE OR REPLACE VIEW who AS SELECT id FROM me",
    "ALTER VIEW who AS SELECT is_free() AS name",
    "/*!50001 CREATE ALGORITHM=UNDEFINED */\n/*!50013 SQL SECURITY DEFINER */\n"
    "/*!50001 VIEW `n` AS select row_count() */",
    "CREATE FUNCTION n() RETURNS INT NO SQL RETURN IS_USED_LOCK ('a')",
    "CREATE FUNCTION n() RETURNS INT READS SQL DATA RETURN (SELECT MAX(v) FROM old)",
    "CREATE PROCEDURE n() BEGIN DO 1; CREATE TABLE n (v INT) ENGINE=MEMORY; END",
)
HARMLESS = (
    "CREATE TABLE a (v INT) ENGINE='InnoDB' COMMENT 'was ENGINE=MyISAM' /* ENGINE=MyISAM */",
    "CREATE TABLE b (engine VARCHAR(9), memory INT, old INT, view INT, CHECK (engine = 'memory'))",
    "CREATE TABLE c AS SELECT * FROM b WHERE engine = 'MyISAM' AND b.engine = memory",
    "CREATE TABLE d LIKE t",
    "ALTER TABLE d ADD view INT, ADD old INT AFTER view",
    "RENAME TABLE d TO older",
    "ALTER TABLE old ADD w INT, ENGINE=MyISAM",
    "ALTER TABLE old RENAME COLUMN w TO x",
    "CREATE OR REPLACE VIEW me AS SELECT CONNECTION_ID() AS id",
    "CREATE VIEW e AS SELECT TO_DAYS(NOW()), node() FROM t",
    "CREATE FUNCTION f() RETURNS INT BEGIN UPDATE t SET v = LAST_INSERT_ID(v + 1); RETURN LAST_INSERT_ID(); END",
    "CREATE PROCEDURE g() BEGIN CREATE TEMPORARY TABLE x (v INT) ENGINE=MEMORY; SELECT FOUND_ROWS() FROM old; END",
    "CREATE TABLE texts (v TEXT)",
    "INSERT INTO texts VALUES ('; CREATE TABLE n (v INT) ENGINE=MyISAM; SELECT FOUND_ROWS()')",
    "SET default_tmp_storage_engine = MyISAM",
    "SET default_storage_engine = InnoDB",
    "CREATE TEMPORARY TABLE h (v INT) ENGINE=MEMORY MAX_ROWS=9",
)
