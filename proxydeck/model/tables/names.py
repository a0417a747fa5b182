"""The names of the configuration tables that many files write to, as they are in memory."""

RULES = "mysql_query_rules"
FAST_ROUTING = "mysql_query_rules_fast_routing"
USERS = "mysql_users"
VARIABLES_TABLE = "global_variables"
