"""Each view's own bindings. They stand here so that the keys can be checked without importing every view."""

from proxydeck.tui.keys import CHANGES_SERVERS, SHARED, changing, shown

CLUSTER = [
    changing("B", "node('bootstrap')", "bootstrap", "After lost quorum, go on with the selected node", id="bootstrap"),
    changing("P", "node('promote')", "promote", "Make the selected node the writer", id="promote"),
    changing("D", "node('drain')", "drain", "Move all traffic off the selected node", id="drain"),
    changing("U", "node('undrain')", "undrain", "Give a drained node its weight back", id="undrain"),
    changing("W", "node('reweight')", "weight", "Set the selected node's weight", id="reweight"),
    changing("R", "node('reject')", "reject", "Have the selected node reject queries", id="reject"),
    changing("A", "node('accept')", "accept", "Have a rejecting node take queries again", id="accept"),
    # Released settings files name this key `hold`.
    changing(
        "H", "node('keep-writer')", "keep writer", "Keep the present writer when an absent node returns", id="hold"
    ),
]
CHECK_LOG = [
    shown("c", "changes_only", "changes only", "Switch between every check and only the changes"),
    shown("n", "next_node", "node", "Show the next node alone, and then all again"),
]
KILL = changing("K", "kill", "kill", "End the selected session")
SESSIONS = [
    KILL,
    shown("n", "by_node", "node", "Show only the sessions on one node, each in turn"),
    shown("u", "by_user", "user", "Show only the sessions of one user"),
]
RULE_LISTS = [
    shown("d", "digests", "digests", "Show the queries that took the most time, or the rules again"),
    shown("e", "errors", "errors", "Show the latest errors from the nodes, or the rules again"),
]
RULES = [
    changing("A", "add_rule", "add", "Add a query rule"),
    changing("E", "edit_rule", "edit", "Change the columns of the selected rule"),
    changing("T", "toggle_rule", "on/off", "Enable or disable the selected rule"),
    shown("x", "explain", "explain", "Follow a statement through the rules"),
    *RULE_LISTS,
    changing("O", "move_rule", "move", "Give the selected rule another place in the order"),
    changing("X", "remove_rule", "remove", "Remove the selected rule"),
]
CONFIG = [
    changing("E", "set", "set", "Set the selected server's or user's columns, a variable, or a definition's field"),
    changing("A", "add", "add", "Add a node to a cluster or, among the users, a user"),
    changing("X", "remove", "remove", "Drain a node and remove it or, among the users, remove the selected one"),
    changing("P", "password", "password", "Change the selected user's password"),
    changing("N", "setup", "setup", "Set up a new cluster from one node's address"),
]
HOSTGROUPS = [
    *(each for each in CLUSTER if each.id in ("drain", "undrain", "reweight")),
    *(each for each in CONFIG if each.id in ("add", "remove")),
]
DOCTOR = [changing("F", "fix", "fix", "Plan the fix of the selected finding")]
QUERIES = [changing("R", "rule", "rule", "Block, reroute, cache, limit or delay the selected query")]
BY_VIEW = (CLUSTER, HOSTGROUPS, CHECK_LOG, SESSIONS, RULES, CONFIG, DOCTOR, QUERIES)
# The actions that read-only mode refuses.
CHANGING_ACTIONS = {each.action for own in (*BY_VIEW, SHARED) for each in own if each.group is CHANGES_SERVERS}
