"""`rule block`, `reroute`, `cache`, `limit` and `delay`: a query rule for one digest, ahead of all other rules."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from proxydeck.actions.intent import EDITS_WHOLE_PROXY, Intent
from proxydeck.actions.planning import row_edits
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.finishing import finish
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.clients.query_counts import QueryCounts, QueryKey, QueryTotal
from proxydeck.errors import InputError, Refused
from proxydeck.model.change import Change
from proxydeck.model.digests import TRANSACTION_CONTROL
from proxydeck.model.edits import Edit, edited
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.names import RULES
from proxydeck.model.text import listing, some
from proxydeck.observe.observer import Observer
from proxydeck.observe.traffic import read_with_queries
from proxydeck.rules.chain import BLOCKED, Chain, ClientQuery
from proxydeck.rules.first_rules import insert_first
from proxydeck.rules.rerouting import only_reads

# Each effect, and the column that it sets.
EFFECTS = {
    "block": "error_msg",
    "reroute": "destination_hostgroup",
    "cache": "cache_ttl",
    "limit": "timeout",
    "delay": "delay",
}
_LONGEST_SECONDS = 86400
_TEXT_SHOWN = 300


def parse_value(effect: str, text: str | None) -> int | None:
    """The hostgroup of `reroute`, or the milliseconds of the effects that take a time in seconds."""
    if effect not in EFFECTS:
        raise InputError(f"A rule cannot {effect!r}. Choose from: {listing(EFFECTS)}.")
    text = (text or "").strip()
    if effect == "block":
        if text:
            raise InputError(f"`block` takes no value, so leave out {text!r}.")
        return None
    if effect == "reroute":
        if not re.fullmatch("[0-9]{1,9}", text):
            raise InputError("`reroute` needs the number of a hostgroup. `proxydeck hostgroups` lists them.")
        return int(text)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0.001 <= seconds <= _LONGEST_SECONDS:
        raise InputError(f"`{effect}` needs a number of seconds from 0.001 to {_LONGEST_SECONDS}, such as 5.")
    return round(seconds * 1000)


@dataclass(frozen=True)
class DigestRule(Intent):
    """A digest has one such rule for each user that is named, and one for all. A second effect is added to it."""

    unused_options = EDITS_WHOLE_PROXY

    effect: str
    digest: str
    # What `parse_value` returns.
    value: int | None = None
    user: str | None = None

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        return await read_with_queries(observer, self.digest), self

    def plan(self, context: Context) -> Plan:
        seen = self._seen(context.snapshot)
        text = next(iter(seen.values())).text
        if TRANSACTION_CONTROL.match(text):
            raise InputError("This statement begins or ends transactions, and a rule for it would hit them all.")
        if self.effect == "cache" and not only_reads(text):
            raise InputError(f"Only a SELECT that locks nothing can be cached, and this is: {text[:_TEXT_SHOWN]}")
        value = "" if self.value is None else f" {self.value if self.effect == 'reroute' else f'{self.value / 1000:g}'}"
        edits = self._edits(context.snapshot)
        for proxy in context.snapshot.answering:
            self._refuse_overruled(edited(proxy, edits), seen)
        change = Change(
            f"rule {self.effect} {self.digest}{value}{f' --client-user {self.user}' if self.user else ''}",
            edits=edits,
            saves=[catalog.RULES],
            notes=[
                f"The statement: {text[:_TEXT_SHOWN]}",
                f"{self._consequence()} This applies to {f'user {self.user} only' if self.user else 'every user'}.",
                f"So far it was run by {some(dict.fromkeys(key.user for key in seen))}.",
                "`proxydeck undo` takes the rule back.",
            ],
            already="The rule is already there.",
        )
        plan = finish(context, replace(plan_change(context, change), is_urgent=True))
        if silent := [proxy.address for proxy in context.snapshot.proxies if proxy.error]:
            lacking = (
                f"{listing(silent)} does not answer, and does NOT get the rule. Repeat the command when it is back."
            )
            is_accepted = context.options.waives("unreachable-proxy")
            plan = replace(plan, notes=(lacking, *plan.notes), incomplete="" if is_accepted else lacking)
        return replace(plan, confirm_names=(self.effect,)) if self.effect == "block" and plan.steps else plan

    def _seen(self, snapshot: Snapshot) -> Mapping[QueryKey, QueryTotal]:
        counts = filter(None, map(QueryCounts.of, snapshot.answering))
        seen = {key: total for each in counts for key, total in each.totals.items() if key.digest == self.digest}
        if not seen and (reason := snapshot.proxy.why_not(catalog.QUERY_COUNTS)):
            raise Refused(f"The digests cannot be read: {reason}.")
        if not seen:
            raise InputError(f"No proxy has counted the digest {self.digest}. Take one from `proxydeck queries`.")
        if self.user and all(key.user != self.user for key in seen):
            users = some(dict.fromkeys(key.user for key in seen))
            raise InputError(f"User {self.user!r} has not run this statement. Those who have are: {users}.")
        return {key: total for key, total in seen.items() if self.user in (None, key.user)}

    def _edits(self, snapshot: Snapshot) -> list[Edit]:
        cells = {EFFECTS[self.effect]: BLOCKED if self.value is None else str(self.value), "active": "1"}
        if self.effect in ("block", "reroute"):
            # Otherwise a later rule would choose the hostgroup again.
            cells["apply"] = "1"
        identity = {"digest": self.digest, "username": self.user, "comment": f"proxydeck: digest {self.digest}"}
        edits, lacking = [], []
        for proxy in snapshot.answering:
            own = next((row for row in proxy.records(RULES) if identity.items() <= row.items()), None)
            if own is None:
                lacking.append(proxy.address)
            elif not cells.items() <= own.items():
                edits.append(Edit.of(proxy.address, RULES, own, {**own, **cells}))
        new = insert_first(snapshot.answering, [{**identity, "apply": "0", **cells}])
        return [*edits, *(_with_id_of_others(edit, snapshot, identity) for edit in new if edit.proxy in lacking)]

    def _refuse_overruled(self, proxy: Proxy, seen: Mapping[QueryKey, QueryTotal]) -> None:
        """Our rule is the first, and the last one that sets a value decides it."""
        column, chain = EFFECTS[self.effect], Chain.of(proxy.records(RULES), proxy.variables())
        for key, total in seen.items():
            query = ClientQuery(None, total.text, self.digest, key.user, key.schema)
            last = next(chain.walks(query)).last_to_set(column)
            if last and self.value is not None and last[column] != str(self.value):
                raise Refused(
                    f"Rule {last['rule_id']} also matches this statement, and its {column}={last[column]} would win "
                    f"for {key.user}. Change that rule with `proxydeck rule`. Nothing was changed."
                )

    def _consequence(self) -> str:
        time = f"{(self.value or 0) / 1000:g} s"
        return {
            "block": "It FAILS from now on, with error 1148. Runs that have begun go on.",
            "reroute": f"It goes to hostgroup {self.value}, except in a transaction. No later rule is tried for it.",
            "cache": f"Clients get answers that are up to {time} old, also inside a transaction. "
            "ProxySQL does not cache prepared statements.",
            "limit": f"ProxySQL ends each run that takes over {time}, and its client gets an error.",
            "delay": f"Each run first waits for {time}, and its transaction keeps its locks meanwhile.",
        }[self.effect]


def _with_id_of_others(edit: Edit, snapshot: Snapshot, identity: Record) -> Edit:
    """A proxy that missed the rule gets it with the id that it has on the others, if that is free."""
    known = (row["rule_id"] for p in snapshot.answering for row in row_edits.rows_with(p, RULES, identity))
    taken = {row["rule_id"] for p in snapshot.answering if p.address == edit.proxy for row in p.records(RULES)}
    rule_id = next((each for each in known if each not in taken), edit.key["rule_id"])
    return Edit.of(edit.proxy, RULES, None, {**(edit.after or {}), "rule_id": rule_id})
