"""`watch`: run as a service, keep a rolling recording, raise alerts and serve metrics."""

import asyncio
import importlib.util
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from typing import Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.acting import stopping
from proxydeck.commands.support.options import ConnectionOptions, Shared, checked_seconds
from proxydeck.commands.support.output import Document, json_text, timestamp
from proxydeck.commands.support.unattended import Guarding, GuardOptions, first_reading, log
from proxydeck.errors import InputError
from proxydeck.model.address import Address, split_address
from proxydeck.model.text import listing
from proxydeck.observe.history import History
from proxydeck.recording import kept
from proxydeck.recording.past import past_before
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


@dataclass(frozen=True)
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
    asyncio.run(_run(settings, watching, guarding if watching.guard else None, keep, address))
    log("stopped")


async def _run(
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
        first = await first_reading(observer)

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
