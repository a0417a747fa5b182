"""`log`: ProxySQL's checks of the nodes, or only what changed."""

import asyncio
import shlex
import sys
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from typing import Annotated

import typer

from proxydeck.actions.planning.journal_entry import Entry, action_behind
from proxydeck.commands.support import source
from proxydeck.commands.support.options import ClusterOption, ConnectionOptions, FormatOption
from proxydeck.commands.support.output import Document, Format, note, out, print_json, print_tsv, timestamp, waiting
from proxydeck.errors import InputError, LinkError, Refused
from proxydeck.health.assessment import Assessment
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.events import Event
from proxydeck.model.monitor import Check, outcome
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import clock, listing, plural
from proxydeck.observe.history import History
from proxydeck.recording.joined import past_before
from proxydeck.recording.kept import find_folder
from proxydeck.settings.values import Settings

_CHANGE_COLUMNS = ("at", "kind", "node", "what", "why", "seconds_without_writer")


def log(
    resolve: ConnectionOptions,
    recording: source.RecordingOptions,
    changes: Annotated[bool, typer.Option("--changes", help="Only what changed, and why.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing. JSON has one object per line.")
    ] = False,
    node: Annotated[str | None, typer.Option("--node", metavar="NODE", help="Only this node.")] = None,
    cluster: ClusterOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show ProxySQL's checks of the nodes. --changes includes what watch has kept, and infers other failovers."""
    if follow and recording:
        raise InputError("A recording cannot be followed. Drop --follow, or use `proxydeck replay`.")
    printer = _Printer(form, changes, follow, node, cluster)
    if recording:
        printer.print_recorded(recording)
    else:
        asyncio.run(printer.print_live(resolve()))


class _Printer:
    def __init__(self, form: Format, changes: bool, follow: bool, node: str | None, cluster: str | None) -> None:
        self._form, self._changes, self._follow = form, changes, follow
        self._node, self._cluster = node, cluster
        # The actions that the proxies know of, oldest first.
        self._actions: Sequence[Entry] = ()
        self._history = History()
        # What `watch` has kept from before the first snapshot.
        self._earlier: list[Event] = []
        self._started = False
        self._nodes: set[Address] | None = None
        self._kept: list[Document] = []
        # Changes wait here to be put in order, since a check that timed out is logged after what followed it.
        self._pending: list[tuple[float, Document, str]] = []
        # True for a recording's changes as a table. The list then starts and ends with the state of each cluster.
        self._with_summary = False
        self._gaps: dict[int | None, list[float]] = {}

    async def print_live(self, settings: Settings) -> None:
        from proxydeck.actions.records.known_actions import entries_to_show
        from proxydeck.actions.records.shared_history import ROWS

        async with AsyncExitStack() as stack:
            try:
                with waiting("Waiting for the servers"):
                    observer = await stack.enter_async_context(source.observing(settings))
                    first = await source.print_warnings(observer, await observer.read())
            except LinkError as error:
                if self._changes and not self._follow and (folder := find_folder(settings.proxies)):
                    advice = f"To read what watch has kept, add: --from {shlex.quote(str(folder))}"
                    raise LinkError(f"{error} {advice}") from None
                raise

            async def name_actions(snapshot: Snapshot) -> Snapshot:
                if self._changes:
                    answering = [proxy.address for proxy in snapshot.answering]
                    self._actions = await entries_to_show(observer.network, None, answering, ROWS)
                return snapshot

            await name_actions(first)
            if self._changes:
                folder = find_folder([proxy.address for proxy in first.proxies])
                self._earlier = past_before(first, folder, self._history, frames=1)
            if not self._follow:
                self._take_all([first])
                return
            self._take(first)
            observer.focus = ()
            async for snapshot in observer.watch():
                self._take(await name_actions(snapshot))

    def print_recorded(self, recording: source.Recorded) -> None:
        self._with_summary = self._changes and self._form is Format.TABLE
        self._take_all(source.all_recorded(recording, only_changes=self._changes))

    def _take_all(self, snapshots: Iterable[Snapshot]) -> None:
        for snapshot in snapshots:
            self._take(snapshot)
        if self._changes and self._form is Format.TABLE and not (self._pending or self._with_summary):
            note("No change in the checks that ProxySQL still has. Add --follow to see moves as they happen.")
        self._print_pending()
        if self._form is Format.JSON:
            print_json({"changes" if self._changes else "checks": self._kept})
        if self._changes and self._history.latest:
            self._conclude(self._history.latest)

    def _conclude(self, last: Snapshot) -> None:
        for cluster in last.select(self._cluster) if last.clusters else ():
            gaps = self._gaps.setdefault(cluster.definition.writer, [])
            if (since := self._history.without_writer_since(cluster)) is not None:
                gaps.append(max(0.0, last.at - since))
                note(f"{cluster.definition.name} ends with no usable writer, for {gaps[-1]:.1f} s by then.")
            if self._with_summary:
                out(f"{clock(last.at, date=True)}  end: {self._state(last, cluster)}; {_total_outage(gaps)}")

    def _take(self, snapshot: Snapshot) -> None:
        starting = not self._started and bool(snapshot.answering)
        if starting:
            self._start(snapshot)
        events, self._earlier = [*self._earlier, *self._history.update(snapshot)], []
        if self._changes:
            for event in map(self._with_action, events):
                if event.gap is not None and event.kind == "writer" and self._with_summary:
                    self._gaps.setdefault(event.cluster, []).append(event.gap)
                if self._wanted(event.node):
                    line = f"{event.what}  ({event.why})" if event.why else event.what
                    self._pending.append((event.at, _change(event), line))
            for cluster in snapshot.select(self._cluster) if starting and self._with_summary else ():
                self._pending.append((snapshot.at, {}, f"start: {self._state(snapshot, cluster)}"))
            if self._follow:
                self._print_pending()
        else:
            for event in events:
                if event.kind == "proxy":
                    note(f"{clock(event.at)} {event.what}. {event.why}")
            limits = {m.address: c.definition.max_behind for c in snapshot.clusters[::-1] for m in c.members}
            for check in self._history.new_checks:
                if self._wanted(check.address):
                    record = _check(check, snapshot.proxy, limits.get(check.address, sys.maxsize))
                    self._emit(record, _line(check, record, snapshot.proxy.frame.skew))
        sys.stdout.flush()

    def _state(self, snapshot: Snapshot, cluster: Cluster) -> str:
        condition = Assessment(snapshot, self._history.service).of(cluster).condition
        writer = f" writer {listing(cluster.writers)}," * cluster.definition.has_writer
        return f"{cluster.definition.name} is {condition},{writer} {cluster.summary}"

    def _with_action(self, event: Event) -> Event:
        action = action_behind(event, self._actions)
        return event._replace(why="; ".join(filter(None, (event.why, action.credit)))) if action else event

    def _print_pending(self) -> None:
        for at, record, line in sorted(self._pending, key=lambda change: change[0]):
            self._emit(record, f"{clock(at, date=True)}  {line}")
        self._pending.clear()

    def _start(self, snapshot: Snapshot) -> None:
        self._started = True
        if reason := snapshot.proxy.why_no_checks:
            raise Refused(f"The log of checks cannot be read: {reason}.")
        if self._node is not None and snapshot.clusters:
            self._nodes = {snapshot.find_everywhere(self._node, self._cluster)[0][1].address}
        elif self._node is not None:
            self._nodes = {address for address in snapshot.proxy.checks if self._node in (address.host, str(address))}
        elif self._cluster is not None:
            self._nodes = set(snapshot.select(self._cluster)[0].by_address)
        if self._form is Format.TSV:
            print_tsv(_CHANGE_COLUMNS if self._changes else _check_columns(snapshot.proxy), ())

    def _wanted(self, node: Address | None) -> bool:
        return node is None or self._nodes is None or node in self._nodes

    def _emit(self, record: Document, line: str) -> None:
        if self._form is Format.TABLE:
            out(line.rstrip())
        elif self._form is Format.TSV:
            print_tsv((), [list(record.values())])
        elif self._follow:
            print_json(record, one_line=True)
        else:
            self._kept.append(record)


def _total_outage(gaps: list[float]) -> str:
    if not gaps:
        return "never seen without a usable writer"
    return f"no usable writer for {sum(gaps):.1f} s in all, in {plural(len(gaps), 'gap')}"


def _change(event: Event) -> Document:
    gap = None if event.gap is None else round(event.gap, 1)
    values = (timestamp(event.at), event.kind, event.node, event.what, event.why, gap)
    return dict(zip(_CHANGE_COLUMNS, values, strict=True))


def _check_columns(proxy: Proxy) -> tuple[str, ...]:
    return "at", "node", "result", "took_ms", *proxy.fact_names, "error"


def _check(check: Check, proxy: Proxy, max_behind: int) -> Document:
    took = None if check.took is None else round(check.took * 1000, 1)
    facts = (check.facts.values.get(name) if check.facts else None for name in proxy.fact_names)
    at = timestamp(check.at - proxy.frame.skew)
    values = (at, check.address, outcome(check, max_behind), took, *facts, check.error)
    return dict(zip(_check_columns(proxy), values, strict=True))


def _line(check: Check, record: Document, skew: float) -> str:
    values = check.facts.values if check.facts else {}
    numbers = [f"{name} {values[name]}" for name in ("queue", "lag") if values.get(name) is not None]
    detail = check.error or ", ".join([*numbers, f"{record['took_ms']} ms"])
    return f"{clock(check.at - skew, date=True)}  {check.address}  {record['result']}  ({detail})"
