"""The session settings that ProxySQL 2.7 and 3.0 repeat on every connection of a session, or ignore.

A SET of anything else, or with a value that ProxySQL cannot read, locks the session to one hostgroup.
"""

NUMBERS = (
    r"auto_increment_(?:increment|offset)|group_concat_max_len|(?:innodb_)?lock_wait_timeout|long_query_time|timestamp"
    r"|(?:join|sort)_buffer_size|max_(?:(?:execution|statement)_time|heap_table_size|join_size|sort_length)"
    r"|optimizer_(?:prune_level|search_depth|use_condition_selectivity)|query_cache_type|sql_select_limit"
    r"|tmp_table_size|wsrep_sync_wait"
)
SWITCHES = (
    r"autocommit|aurora_read_replica_read_committed|(?:foreign_key|unique)_checks|innodb_(?:strict_mode|table_locks)"
    r"|sql_(?:auto_is_null|big_selects|(?:generate_invisible|require)_primary_key|log_bin|quote_show_create"
    r"|safe_updates)|(?:tx|transaction)_read_only"
)
CHARACTER_SETS = r"character_set_(?:results|connection|client|database)|collation_connection"
WORDS = (
    rf"{CHARACTER_SETS}|default_(?:tmp_)?storage_engine|group_replication_consistency|lc_(?:messages|time_names)"
    r"|log_slow_filter|optimizer_switch|wsrep_osu_method|time_zone|(?:tx|transaction)_isolation|session_track_gtids"
)
IGNORED = (
    r"(?:wait|interactive|net_read|net_write)_timeout|net_buffer_length|read_(?:rnd_)?buffer_size|session_track_schema"
)
NAMES = f"sql_mode|{NUMBERS}|{SWITCHES}|{WORDS}|{IGNORED}"

# A rule may put one of these before a statement, in a comment that no server runs and that ProxySQL keeps in the
# digest. After the first, ProxySQL does not take the statement for a SET. After the second, it takes any statement for
# a SET that it cannot read.
PINNED, LOCKING = "pinned", "SET ; locked"


def as_sent(digest_text: str) -> str:
    """The digest without what a rule has put before it."""
    return digest_text.strip().removeprefix(f"{PINNED} ").removeprefix(f"{LOCKING} ")
