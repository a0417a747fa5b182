"""`guard` and `watch`, which keep running with no screen: to control failback, record, alert and serve metrics."""

import asyncio
import importlib.util
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.acting import (
    KillAfterOption,
    LeavePinnedOption,
    OverrideOption,
    Planning,
    SaveOption,
    stopping,
)
from proxydeck.commands.support.options import ClusterOption, ConnectionOptions, Shared, checked_seconds
from proxydeck.commands.support.output import Document, json_text, out, timestamp
from proxydeck.errors import InputError, LinkCause, LinkError, Refused
from proxydeck.frozen import frozen
from proxydeck.model.address import Address, split_address
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing
from proxydeck.observe.history import History
from proxydeck.observe.observer import Observer
from proxydeck.recording import kept
from proxydeck.recording.joined import past_before
from proxydeck.recording.rolling import Keep, RollingRecording
from proxydeck.settings.parsing import flag
from proxydeck.settings.shell import child_environment
from proxydeck.settings.values import Settings
from proxydeck.watch.alerts import Alert, Alerting, Alerts
from proxydeck.watch.hook import Hook
from proxydeck.watch.keeping import WANTED, Keeper
from proxydeck.watch.loop import Duty, keep_watching, logging_changes, short_history

# With longer intervals, a stall could no longer be told from the clients' counters.
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.25, 5
# After a restart, this many kept frames let a stall that goes on be seen as the same stall.
_FRAMES_TO_GO_ON = 15


@frozen
class Guarding(Planning):
    """The options of failback control."""

    yes: Annotated[bool, typer.Option("--yes", "-y", help="Act without asking. Required, unless --dry-run.")] = False
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only log what it would do.")] = False
    failback: Annotated[
        bool, typer.Option("--failback", help="Switch back to a returned node once it is safe, as promote does.")
    ] = False
    after: Annotated[float, typer.Option(metavar="SECONDS", help="How long a node must be Synced for --failback.")] = 60
    save: SaveOption = None
    reason: Annotated[str, typer.Option(metavar="TEXT", help="A reason for the journal, in place of guard's own.")] = ""
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="How long a failback waits for clients.")] = 30
    kill_after: KillAfterOption = None
    leave_pinned: LeavePinnedOption = False
    override: OverrideOption = None
    cluster: ClusterOption = None

    @property
    def mode(self) -> str:
        return f"failing back after {self.after:g} s" if self.failback else "preventing failback"

    def check(self, settings: Settings) -> None:
        """Refuse bad options before anything connects."""
        self.plan_options()
        if self.failback:
            checked_seconds("--after", self.after, zero=True)
        if not (self.yes or self.dry_run):
            raise Refused("guard changes weights without asking. Add --yes, or --dry-run to see what it would do.")
        if settings.read_only and not self.dry_run:
            raise Refused("guard cannot run read-only. Drop --read-only, or add --dry-run.")

    @asynccontextmanager
    async def on_duty(self, observer: Observer) -> AsyncIterator[tuple[Duty, asyncio.Event]]:
        """Gives the guard's duty, and the event that a signal sets."""
        from proxydeck.actions.execution.executor import Executor
        from proxydeck.actions.records.journal import Journal
        from proxydeck.watch.guard import Policy, Watchdog

        journal, network = Journal(), observer.network.fork()
        executor = Executor(network, journal)
        policy = Policy(self.after if self.failback else None, self.cluster)
        watchdog = Watchdog(policy, executor, journal, self.plan_options(), log, dry_run=self.dry_run)
        with stopping(executor.at_rest) as stop, closing(network):
            async with watchdog.on_duty(observer, stop) as duty:
                yield duty, stop


GuardOptions = Annotated[Guarding, Shared(Guarding)]


def guard(guarding: GuardOptions, resolve: ConnectionOptions) -> None:
    """Keep running, and stop a node that returns after a failover from taking the writer back."""
    settings = resolve()
    guarding.check(settings)

    async def run() -> None:
        async with source.observing(settings) as observer, guarding.on_duty(observer) as (duty, stop):
            first = await _first_reading(observer)
            log(f"watching {listing(observer.network.proxies)}, {guarding.mode}")
            await keep_watching(observer, first, short_history(), [logging_changes(log), duty], stop)
        log("stopped")

    asyncio.run(run())


@frozen
class Watching:
    """The options of `watch` itself."""

    keep: Annotated[
        list[str] | None, typer.Option(metavar="LIMIT", help="A time, a size or both, from 1h,1MB. Default: 7d,200MB.")
    ] = None
    share: Annotated[bool, typer.Option("--share", help="Let the group of the folder read what is kept.")] = False
    interval: Annotated[float, typer.Option(metavar="SECONDS", help="The time between two readings.")] = 2
    on_change: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Run this for each alert, with JSON on its standard input.")
    ] = None
    alert_after: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long trouble must last for an alert, and be over to clear it.")
    ] = 20
    listen: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Serve Prometheus metrics here, as in 127.0.0.1:9642.")
    ] = None
    guard: Annotated[bool, typer.Option("--guard", help="Also do what guard does, with the options below.")] = False

    def check(self, guarding: Guarding) -> None:
        checked_seconds("--alert-after", self.alert_after, zero=True)
        if not _SHORTEST_INTERVAL <= self.interval <= _LONGEST_INTERVAL:
            raise InputError(f"--interval must be from {_SHORTEST_INTERVAL} to {_LONGEST_INTERVAL} seconds.")
        if self.on_change is not None and not self.on_change.strip():
            raise InputError("--on-change is empty. Give a command, or drop the option.")
        for name, value in vars(guarding).items():
            if not self.guard and name != "yes" and value != getattr(Guarding, name):
                raise InputError(f"{flag(name)} goes with --guard. Without that, watch changes nothing.")


def watch(watching: Annotated[Watching, Shared(Watching)], guarding: GuardOptions, resolve: ConnectionOptions) -> None:
    """Keep running with no screen: record, alert and serve metrics. The console and replay open with what it kept."""
    watching.check(guarding)
    keep = Keep.parse(watching.keep or ())
    address = None if watching.listen is None else _listen_address(watching.listen)
    settings = resolve()
    if watching.guard:
        guarding.check(settings)
    asyncio.run(_watch(settings, watching, guarding if watching.guard else None, keep, address))
    log("stopped")


async def _watch(
    settings: Settings, watching: Watching, guarding: Guarding | None, keep: Keep, address: Address | None
) -> None:
    async with AsyncExitStack() as stack:
        observer = await stack.enter_async_context(source.observing(settings, WANTED))
        observer.interval, observer.counts_clients = watching.interval, True
        duties: list[Duty] = [logging_changes(log)]
        if guarding:
            duty, stop = await stack.enter_async_context(guarding.on_duty(observer))
            duties.append(duty)
        else:
            stop = stack.enter_context(stopping())
        first = await _first_reading(observer)

        folder, proxies = kept.own_folder(settings.proxies), observer.network.proxies
        recording = stack.enter_context(closing(RollingRecording(folder, proxies, keep, share=watching.share)))
        history = short_history()
        past_before(first, folder, history, _FRAMES_TO_GO_ON)
        keeper = Keeper(recording, log)
        hook = Hook(watching.on_change, child_environment(settings), log, folder) if watching.on_change else None
        if hook:
            await stack.enter_async_context(hook.running())

        def tell(alert: Alert) -> None:
            log(f"alert {alert.event}, {alert.severity}: {alert.summary}")
            if hook:
                hook.send(json_text(alert_record(alert), one_line=True), is_critical=alert.severity == "critical")

        alerts = Alerts(watching.alert_after, settings.silence)
        duties += [Alerting(alerts, history, observer.network, folder, tell, log), keeper]
        if address:
            duties.append(_serve_metrics(stack, address, settings, history, keeper, hook))
        log(f"watching {listing(proxies)}{f', {guarding.mode}' if guarding else ''}; keeping {keep} in {folder}")
        # The guard says for itself which proxies it waits for.
        errors = [] if guarding else [proxy.error for proxy in first.proxies]
        for error in filter(None, [*errors, *(node.error for node in first.nodes.values())]):
            log(f"waiting: {error}")
        await keep_watching(observer, first, history, duties, stop)


async def _first_reading(observer: Observer) -> Snapshot:
    first = await observer.read()
    # A proxy that is down will come back, but a wrong password stays wrong.
    if not first.answering and first.proxy.frame.cause is LinkCause.LOGIN_REFUSED:
        raise LinkError(first.proxy.error or "", LinkCause.LOGIN_REFUSED)
    return first


def log(line: str) -> None:
    with suppress(OSError):
        out(f"{timestamp(time.time())} {line}")
        sys.stdout.flush()


def alert_record(alert: Alert) -> Document:
    standing = alert.standing
    return {
        "time": timestamp(alert.at),
        "event": alert.event,
        "severity": alert.severity,
        "cluster": standing.cluster,
        "writer_hostgroup": standing.writer_hostgroup,
        "proxy": standing.proxy,
        "condition": standing.condition,
        "writers": standing.writers,
        "cause": alert.cause,
        "summary": alert.summary,
        "since": timestamp(alert.since),
    }


def _listen_address(text: str) -> Address:
    """A port alone is on the loopback interface."""
    advice = "Write 127.0.0.1:9642, or 0.0.0.0:9642 for every interface."
    try:
        host, port = split_address(f"127.0.0.1:{text}" if text.isdigit() else text)
    except InputError:
        port = None
    if not port:
        raise InputError(f"--listen takes a host and a port, not {text!r}. {advice}")
    if importlib.util.find_spec("prometheus_client") is None:
        raise InputError("--listen needs prometheus-client. In proxydeck's folder, run: pip install '.[prometheus]'")
    return Address(host, port)


def _serve_metrics(
    stack: AsyncExitStack, address: Address, settings: Settings, history: History, keeper: Keeper, hook: Hook | None
) -> Duty:
    from proxydeck.watch.exporter import Exporter
    from proxydeck.watch.metrics import Measurement

    def own_health() -> Iterator[Measurement]:
        yield Measurement("recording_up", {}, keeper.is_working)
        yield Measurement("alerts_undelivered_total", {}, hook.failures if hook else 0)

    exporter = Exporter(history, settings.silence, own_health)
    stack.enter_context(exporter.serving(address))
    log(f"serving metrics on http://{address}/metrics")
    return exporter
