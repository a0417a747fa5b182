"""Takes passwords out of the free text of an action, before other people can read it on the proxies."""

import re
from collections.abc import Iterable

from proxydeck.actions.planning.plan import Plan
from proxydeck.model.tables.secrets import HIDDEN, hide

# A password shorter than this is hidden only as a whole word. Stars inside another word would give it away.
_DISTINCTIVE = 8
# The first group of each pattern is kept, and the rest of the match is hidden.
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"()(?:\*[0-9A-F]{40}|\$A\$[0-9A-F]{3}\$\S+|0x244124[0-9A-F]+)",
        r"""((?:password|passwd|pwd|secret|token|credentials)["']?\s*[=:]\s*)(?!(?:YES|NO)\))(?:"[^"]*"|'[^']*'|\S+)""",
        r"""(identified\s+(?:with\s+\w+\s+)?(?:by|as)\s+(?:password\s+)?)(?:"[^"]*"|'[^']*'|\S+)""",
        r"(://[^:/\s]*:)[^@\s]+(?=@)",
    )
]


def secrets_of(plan: Plan) -> set[str]:
    """The passwords that the plan writes.

    One that equals the user's name is left out, because stars in place of the name would tell what it is.
    """
    found = set()
    for edit in plan.rows:
        for secret in edit.secrets.values():
            is_list = (edit.key.get("variable_name") or "").endswith("_credentials")
            logins = [login.partition(":") for login in secret.split(";")] if is_list else []
            found |= {secret, *(password for user, _, password in logins if password != user)} - {*edit.key.values()}
    return found - {""}


def without_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """The text with stars for those secrets, for password hashes, and for whatever is labelled as a password."""
    for secret in sorted(secrets, key=len, reverse=True):
        pattern = re.escape(secret)
        text = re.sub(pattern if len(secret) >= _DISTINCTIVE else rf"(?<![\w-]){pattern}(?![\w-])", HIDDEN, text)
    for labelled in _PATTERNS:
        text = labelled.sub(rf"\1{HIDDEN}", text)
    return hide(text)
