"""The part of a plan that deals with sessions: which of them block it, how to free them, and when to refuse."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from proxydeck.actions.planning import guards, session_guards
from proxydeck.actions.planning.plan import Context
from proxydeck.actions.planning.session_guards import SwitchRows
from proxydeck.actions.planning.session_rows import Found, Rows, flat, in_use, only
from proxydeck.actions.planning.steps.sessions import FreeSessions
from proxydeck.clients import null_ids
from proxydeck.clients.insert_ids import IdEvidence
from proxydeck.model.change import Guard
from proxydeck.model.connections import DETAILS_VARIABLE
from proxydeck.model.edits import Edit
from proxydeck.model.proxy import Proxy
from proxydeck.model.session_reasons import CONNECTION_DELAY, EXPIRY_LAG, INSERT_DELAY, INSERT_TIMEOUT, MULTIPLEXING
from proxydeck.model.sessions import DORMANT, LASTING, Keeping, Session, Until, whose
from proxydeck.model.text import age, listing, number, some
from proxydeck.rules import temporary_settings
from proxydeck.rules.temporary_settings import protecting_rules

# ProxySQL builds the details of every session for each reading of the process list, and stops its threads one at a time
# to do so.
MOST_SESSIONS_FOR_DETAILS = 5000
# Setting the delay to 0 does not stop the counts that are already running. Without a short timeout, a slow session
# would keep its connection for five more statements.
_SHORT_TIMEOUT_MS = "100"


@dataclass
class SessionPlan:
    context: Context
    # `rows` has every row that the action waits for. `switch` has those that the switch itself waits for.
    rows: Rows
    switch: SwitchRows

    def __post_init__(self) -> None:
        self._proxies = self.context.snapshot.answering
        self._options = self.context.options
        self._evidence = IdEvidence(self.context.snapshot)

    @cached_property
    def _found(self) -> Found:
        return {p.address: [s for s in p.keepers if s.row in self.rows.get(p.address, ())] for p in self._proxies}

    @property
    def blockers(self) -> tuple[Session, ...]:
        """The sessions that the plan lists. Ordinary statements and transactions that are just running are left out."""

        def notable(session: Session) -> bool:
            long = max(session.age, session.transaction_age or 0) >= LASTING
            return session.outlasts_its_work or long or (session.lasting and session.idle)

        return tuple(filter(notable, flat(self._found)))

    def _has_unlisted(self, proxy: Proxy) -> bool:
        """Whether connections may be in use that the process list does not show."""
        if proxy.session_reasons.has_details or not proxy.session_reasons.connected:
            return False
        return in_use({proxy.address: proxy.pool}, self.rows, but=self._found) > 0

    def _takes_inserts(self, proxy: Proxy) -> bool:
        """Whether a session on those rows may keep an insert id when the action runs, even if none does now."""
        rows = (row for row in proxy.servers() if row.serving and row.key in self.rows.get(proxy.address, ()))
        return any(proxy.session_reasons.inserting_users(0, row.hostgroup) for row in rows)

    @property
    def _is_crowded(self) -> bool:
        return any(proxy.session_reasons.connected > MOST_SESSIONS_FOR_DETAILS for proxy in self._proxies)

    @cached_property
    def _details(self) -> list[Edit]:
        lacking = [proxy for proxy in self._proxies if not proxy.session_reasons.has_details]
        unclear = (proxy for proxy in lacking if self._has_unlisted(proxy) or self._found[proxy.address])
        if not (self._delays or (any(unclear) and not self._is_crowded)):
            return []
        return [edit for proxy in lacking for edit in temporary_settings.variable(proxy, DETAILS_VARIABLE, "1")]

    @cached_property
    def _delays(self) -> list[Edit]:
        sessions = flat(self._found)
        shares = self._options.waives("multiplexing-off") and any(s.until is Until.MULTIPLEXING for s in sessions)
        hidden = any(self._has_unlisted(proxy) and proxy.session_reasons.may_keep_insert_ids for proxy in self._proxies)
        expected = any(map(self._takes_inserts, self._proxies))
        if not (shares or hidden or expected or any(session.may_keep_insert_id for session in sessions)):
            return []
        if self._evidence.objection and not self._options.waives("last-insert-id"):
            return []
        return [edit for proxy in self._proxies for edit in _without_delays(proxy, shares)]

    @cached_property
    def step(self) -> FreeSessions | None:
        """The step that frees the sessions, or None if no session is on those rows."""
        if not (self._details or self._delays or flat(self._found)):
            return None
        rules = protecting_rules(self._evidence, self._delays) if self._delays else []
        details, delays = tuple(self._details), tuple(self._delays)
        return FreeSessions(self.rows, self.switch, details, tuple(rules), delays, details_once=self._is_crowded)

    def guards(self) -> Iterator[Guard]:
        snapshot, objection = self.context.snapshot, self._evidence.objection
        found = session_guards.objections(snapshot, self._found, self.switch, self._options, objection)
        yield from (guard for guard, _ in found)
        for proxy in self._proxies if self._details or self._delays else ():
            yield from guards.unloaded_passwords(proxy)

    def notes(self) -> Iterator[str]:
        if self._delays:
            yield from self._delay_notes()
        if self._details:
            when = "for one reading, which holds clients up briefly" if self._is_crowded else "while the action runs"
            yield f"{DETAILS_VARIABLE} shows each session's state. It is on {when}."
        lasting = only(self._found, lambda _, session: session.staying and session.outlasts_its_work)
        freed = (Until.INSERT_ID_EXPIRES,) if self._delays else ()
        stuck = only(lasting, lambda _, session: session.until not in freed)
        if not self._options.leave_pinned and self._options.kill_after is None:
            yield from self._warning_notes()
        if self._options.leave_pinned:
            left = flat(only(stuck, self.switch.can_leave))
            who = whose(left) if left else "Any pinned sessions"
            yield f"{who} STAY on the old writer. Until they disconnect two nodes take writes, and these can conflict."
        waited = flat(only(stuck, lambda proxy, session: not self.switch.awaits(proxy, session)))
        if waited and self._options.kill_after is None:
            yield f"The action waits up to {self._options.timeout:g} s for {whose(waited)} to leave the node."

    def _warning_notes(self) -> Iterator[str]:
        warned = only(self._found, lambda _, s: s.kind is Keeping.WARNING and s.may_keep_insert_id)
        if not (sessions := flat(warned)):
            return
        fate = (
            f"One that is idle for {DORMANT:g} s STAYS on the old writer, where its next statements run."
            if only(warned, self.switch.can_leave) == warned and not self.switch.demotes
            else "The action waits for those."
        )
        yield (
            f"A warning keeps {whose(sessions)}. If it followed an INSERT, only the session's next statements free "
            f"its connection. {fate} --kill-after ends it instead."
        )

    def _delay_notes(self) -> Iterator[str]:
        timeout = temporary_settings.rule_wait(self._proxies, self._delays)
        settings = listing(dict.fromkeys(map(temporary_settings.describe, self._delays)))
        yield (
            f"If sessions keep their connections between transactions, this sets {settings} at runtime, and waits up "
            f"to {timeout + EXPIRY_LAG:.0f} s for them with traffic running. The values go back after the switch."
        )
        spans = [p.now - min(s.first_seen for s in p.seen_statements) for p in self._proxies if p.seen_statements]
        seen = ""
        if spans and not self._evidence.objection:
            seen = f" The digests, which go back {age(min(spans))}, and the nodes' stored programs show none."
        yield (
            f"Until then and for {timeout:g} s more, query rules make any statement fail that could get a wrong "
            f"LAST_INSERT_ID().{seen}"
        )
        if users := null_ids.setting_users(self._proxies):
            yield (
                f"{some(users)} sets {null_ids.VARIABLE}, and the digests do not show to what. The action looks at the "
                "sessions first, and is REFUSED if one has it on."
            )


def _without_delays(proxy: Proxy, shares: bool) -> list[Edit]:
    values = {INSERT_DELAY: "0", INSERT_TIMEOUT: _SHORT_TIMEOUT_MS}
    if shares:
        values[MULTIPLEXING] = "true"
    if shares and number(proxy.variables().get(CONNECTION_DELAY)) > 1:
        # At 0 ProxySQL would stop looking at the connections that are already kept.
        values[CONNECTION_DELAY] = "1"
    return [edit for name, value in values.items() for edit in temporary_settings.variable(proxy, name, value)]
