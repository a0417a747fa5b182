"""The query rules with their hits. On request, the top digests or the backend errors take their place."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any, TypeVar

from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import clock, listing
from proxydeck.observe import readings
from proxydeck.observe.readings import Reading
from proxydeck.rules import routing
from proxydeck.rules.routing import BackendError, Digest, Rule
from proxydeck.tui import keys
from proxydeck.tui.screens.view import View
from proxydeck.tui.state import State
from proxydeck.tui.text import Paragraph, labelled, role_style, styled
from proxydeck.tui.widgets.table import Column, milliseconds

T = TypeVar("T")
_WHERE: Sequence[Column[Any]] = (
    Column("HG", lambda r: r.hostgroup, number=True),
    Column("GROUP", lambda r: r.role, style=lambda r: role_style(r.role)),
)
_STATE = Column[Rule]("STATE", lambda r: "active" if r.active else "INACTIVE", style=lambda r: "muted" * (not r.active))


def _is_dead_end(rule: Rule) -> bool:
    return rule.active and rule.hostgroup is not None and not rule.nodes


def _heading(state: State, title: str) -> str:
    return f"{title} on {state.snapshot.proxy.address}" if len(state.snapshot.proxies) > 1 else title


class RulesView(View[Rule]):
    TAB = "rules"
    OWN_BINDINGS = keys.RULES_VIEW

    def readings(self) -> Collection[Reading]:
        return [readings.RULE_HITS]

    def unavailable(self) -> str | None:
        return self.state.snapshot.proxy.why_not("mysql_query_rules", Layer.RUNTIME)

    def heading(self) -> Paragraph:
        has_inactive = not self.unavailable() and not all(rule.active for rule in self.rows())
        return _heading(self.state, "Rules at runtime, and inactive ones" if has_inactive else "Rules at runtime")

    def offers(self, name: str) -> bool:
        return name == "add_rule" or super().offers(name)

    def empty(self) -> str:
        return "No rule is active, so each user's queries go to its default hostgroup."

    def columns(self) -> Sequence[Column[Rule]]:
        effects = any(rule.effects for rule in self.rows())
        return [
            Column("ID", lambda r: r.id, "{:>4}".format),
            *([] if all(rule.active for rule in self.rows()) else [_STATE]),
            Column("HITS", lambda r: r.hits, number=True, measured=True),
            *_WHERE,
            Column(
                "NODES",
                lambda r: None if r.hostgroup is None else len(r.nodes),
                lambda count: str(count or "NONE"),
                style=lambda r: "critical bold" * _is_dead_end(r),
                number=True,
            ),
            Column("APPLY", lambda r: "yes" if r.apply else "no", spare=1),
            Column("MATCH", lambda r: r.match, shrink=30),
            *([Column[Rule]("EFFECTS", lambda r: r.effects or None, spare=2, shrink=16)] if effects else []),
            Column("COMMENT", lambda r: r.comment, spare=3, shrink=30),
        ]

    def rows(self) -> Sequence[Rule]:
        return routing.rules(self.state.snapshot.proxy)

    def identity(self, row: Rule) -> Hashable:
        return row.id

    def detail_title(self, row: Rule) -> str:
        return f"Rule {row.id}"

    def detail(self, row: Rule) -> Sequence[Paragraph]:
        goes: Paragraph = f"Goes to hostgroup {row.hostgroup}: {listing(row.nodes)}."
        if _is_dead_end(row):
            goes = styled(f"Hostgroup {row.hostgroup} has no usable server, so these queries fail.", "critical")
        parts = {"Matches:": row.match, "Also:": row.effects, "Comment:": row.comment}
        texts: list[Paragraph] = [labelled(label, text) for label, text in parts.items() if text]
        texts.insert(1, "It chooses no hostgroup." if row.hostgroup is None else goes)
        if not row.active:
            return [styled("It is inactive, so ProxySQL never tries it.", "warning"), *texts]
        return texts if row.apply else [*texts, "Later rules are tried too, and may overrule it."]

    @property
    def _selected(self) -> Rule:
        return self.require_row(f"No rule is selected. {self.key('add_rule')} adds one.")

    def action_add_rule(self) -> None:
        from proxydeck.tui.dialogs import row_forms

        self.app.push_screen(row_forms.add_rule(self.state.snapshot.proxy, self.table.selected))

    def action_edit_rule(self) -> None:
        from proxydeck.tui.dialogs import row_forms

        self.app.push_screen(row_forms.edit_rule(self.state.snapshot.proxy, self._selected))

    def action_toggle_rule(self) -> None:
        from proxydeck.tui.dialogs import row_forms

        self.post_message(row_forms.toggle_rule(self._selected))

    def action_move_rule(self) -> None:
        from proxydeck.tui.dialogs import row_forms

        self.post_message(row_forms.move_rule(self._selected, self.rows()))

    def action_remove_rule(self) -> None:
        from proxydeck.tui.dialogs import row_forms

        self.post_message(row_forms.remove_rule(self._selected))

    def action_explain(self) -> None:
        from proxydeck.tui.dialogs.explain import ExplainDialog

        self.app.push_screen(ExplainDialog(self.state.snapshot.proxy))

    def action_digests(self) -> None:
        self.app.push_screen(DigestsView())

    def action_errors(self) -> None:
        self.app.push_screen(ErrorsView())


class _RequestedView(View[T]):
    """A view that opens on top of the rules, of a table that is read only while it is shown."""

    TAB = "rules"
    OWN_BINDINGS = keys.RULE_LISTS
    source: str
    reading: Reading

    def readings(self) -> Collection[Reading]:
        return [self.reading]

    def unavailable(self) -> str | None:
        return self.state.why_absent(self.source)

    def empty(self) -> str:
        return "Reading." if self.state.is_pending(self.source) else "ProxySQL has counted none."

    def action_digests(self) -> None:
        self._toggle(DigestsView)

    def action_errors(self) -> None:
        self._toggle(ErrorsView)

    def _toggle(self, view: type[View[Any]]) -> None:
        if type(self) is view:
            self.dismiss()
        else:
            self.app.switch_screen(view())


class DigestsView(_RequestedView[Digest]):
    source, reading = catalog.DIGESTS, readings.DIGESTS

    def heading(self) -> Paragraph:
        return _heading(self.state, f"The top {readings.TOP_LIMIT} digests by time")

    def columns(self) -> Sequence[Column[Digest]]:
        return [
            *_WHERE,
            Column("USER", lambda r: r.user, spare=2, shrink=10),
            Column("TIMES", lambda r: r.times, number=True),
            Column("TOTAL", lambda r: r.total_seconds, "{:.1f} s".format, number=True),
            Column("MEAN", lambda r: r.mean_ms, milliseconds, number=True, spare=1),
            Column("QUERY", lambda r: r.text, shrink=30),
        ]

    def rows(self) -> Sequence[Digest]:
        return routing.digests(self.state.snapshot.proxy)

    def identity(self, row: Digest) -> Hashable:
        return row.hostgroup, row.user, row.schema, row.digest

    def detail_title(self, row: Digest) -> str:
        return f"{row.digest}, {row.user} in {row.schema}"

    def detail(self, row: Digest) -> Sequence[Paragraph]:
        return [row.text]


class ErrorsView(_RequestedView[BackendError]):
    source, reading = catalog.ERRORS, readings.ERRORS

    def heading(self) -> Paragraph:
        return _heading(self.state, f"The latest {readings.TOP_LIMIT} errors from the nodes")

    def columns(self) -> Sequence[Column[BackendError]]:
        return [
            *_WHERE,
            Column("NODE", lambda r: r.node, shrink=21),
            Column("USER", lambda r: r.user, spare=2, shrink=10),
            Column("ERRNO", lambda r: r.errno, number=True),
            Column("TIMES", lambda r: r.times, number=True),
            Column("LAST", lambda r: r.last_seen, clock, number=True, spare=1),
            Column("MESSAGE", lambda r: r.message, shrink=18),
        ]

    def rows(self) -> Sequence[BackendError]:
        return routing.errors(self.state.snapshot.proxy)

    def identity(self, row: BackendError) -> Hashable:
        return row.hostgroup, row.node, row.user, row.errno, row.client, row.schema

    def detail_title(self, row: BackendError) -> str:
        return f"Error {row.errno} from {row.node}"

    def detail(self, row: BackendError) -> Sequence[Paragraph]:
        return [
            row.message,
            styled(f"{row.user} from {row.client}, last at {clock(row.last_seen, date=True)}", "muted"),
        ]
