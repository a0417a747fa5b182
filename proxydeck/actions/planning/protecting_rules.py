"""The temporary query rules that protect insert ids while the auto-increment delay is off, as edits."""

from collections.abc import Sequence

from proxydeck.actions.planning.first_rules import RULES, insert_first
from proxydeck.actions.planning.temporary_settings import name_of, value_of
from proxydeck.model.catalog import Layer
from proxydeck.model.edits import Edit
from proxydeck.model.insert_ids import IdEvidence
from proxydeck.model.text import number


def protecting_rules(evidence: IdEvidence, delays: Sequence[Edit]) -> list[Edit]:
    """The edits that add the rules. Their comment lists the `delays`, from which `temporary_settings.left_on` reads."""
    proxies = evidence.snapshot.answering
    values = {name_of(edit): f"{value_of(edit.before)}/{value_of(edit.after)}" for edit in delays}
    mark = f"[proxydeck:temporary{''.join(f' {name}={pair}' for name, pair in values.items())}]"
    # A rule can make a session's next statement start at another flagIN, so each such flag gets these rules too.
    entries = (row.get("next_query_flagIN") for proxy in proxies for row in proxy.records(RULES, Layer.RUNTIME))
    flags = sorted({0, *(number(flag) for flag in entries)})
    rows = [{"flagIN": str(flag), **rule, "comment": mark} for flag in flags for rule in evidence.rules]
    return insert_first(proxies, rows)
