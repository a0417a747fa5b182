"""Why a node may refuse to end a session. It gives one error number for several causes."""

import re
from collections.abc import Iterator

from proxydeck.model.locks import NodeSession
from proxydeck.model.node import NodeState
from proxydeck.model.versions import release

SCHEMA_CHANGE = "A schema change cannot be ended once Galera runs it on every node. Wait until it is over."


def is_replicated_schema_change(node: NodeState, session: NodeSession) -> bool:
    return node.shares_schema_changes and session.names_schema_change


def why_denied(node: NodeState, session: NodeSession, grants: str) -> Iterator[str]:
    """The causes of error 1095 that fit. `grants` is what SHOW GRANTS gives for the node login."""
    version = node.values.get("version", "")
    is_mariadb = "MariaDB" in version
    has_dynamic_privileges = not is_mariadb and release(version) >= (8, 0, 0)
    held = {name.strip() for names in re.findall(r"(?m)^GRANT (.*) ON \*\.\* TO ", grants) for name in names.split(",")}
    may_end_others = not held.isdisjoint({"ALL PRIVILEGES", "SUPER", "CONNECTION ADMIN", "CONNECTION_ADMIN"})
    if not may_end_others:
        needed = "CONNECTION ADMIN" if is_mariadb else "CONNECTION_ADMIN" if has_dynamic_privileges else "SUPER"
        yield f"Grant the node login {needed}."
    if is_replicated_schema_change(node, session):
        yield SCHEMA_CHANGE
    elif has_dynamic_privileges and "SYSTEM_USER" not in held:
        subject = f"{session.user} has" if may_end_others else f"If {session.user} has"
        yield f"{subject} SYSTEM_USER{'. So' if may_end_others else ','} the node login needs that privilege too."
    elif may_end_others:
        yield "The node protects this session for now, as Galera does while it commits. Try again."
