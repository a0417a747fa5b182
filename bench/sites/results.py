"""What one case measured, and which targets it missed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from bench.applications import line
from bench.sites.browser import Span
from bench.sites.workers import Step

REQUEST_TARGET = 1.5
COLUMNS = {
    "Application": "---",
    "Split": "---",
    "Actions done": "--:",
    "Refused": "--:",
    "Steps during actions": "--:",
    "Failed / wrong in them": "--:",
    "Failed / wrong outside": "--:",
    "Pauses": "--:",
    "Paused, ms: in all (longest)": "--:",
    "Slowest request, ms: at a pause": "--:",
    "Elsewhere": "--:",
    "Over 1.5 s by a pause": "--:",
    "Longest action, s": "--:",
    "Drain after the proxy's restart": "---",
}


@dataclass
class Action:
    command: str
    span: Span
    status: str
    message: str
    pauses: list[Span]


@dataclass
class Case:
    """One application through one series of actions."""

    application: str
    split: bool
    actions: list[Action] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    # Until this time caches fill, so requests are checked but not timed.
    warm_at: float = 0.0
    # From the proxy's death until every worker has had a good round again.
    outage: Span | None = None
    drain_held: bool | None = None
    problems: list[str] = field(default_factory=list)

    @property
    def pauses(self) -> list[Span]:
        return [pause for action in self.actions for pause in action.pauses]

    def judged(self) -> list[Step]:
        return [step for step in self.steps if not (self.outage and step.span.overlaps(self.outage))]

    def during_actions(self, during: bool) -> list[Step]:
        spans = [action.span for action in self.actions]
        return [step for step in self.judged() if any(map(step.span.overlaps, spans)) == during]

    def requests(self, at_pause: bool) -> list[tuple[str, Span]]:
        """The requests that overlap a pause, or the others, each with its kind."""
        pauses = self.pauses
        return [
            (f"request {number} of '{step.name}'", request)
            for step in self.judged()
            for number, request in enumerate(step.requests, 1)
            if request.began >= self.warm_at and any(map(request.overlaps, pauses)) == at_pause
        ]

    def slowest(self, at_pause: bool) -> float | None:
        return max((request.seconds for _, request in self.requests(at_pause)), default=None)

    def slowed(self) -> list[tuple[str, Span]]:
        """The requests that a pause made too slow.

        Any that overlaps a pause and is over the target counts, unless the machine is to blame: the request is over the
        target without its time in pauses too, and a request that met no pause was as slow as that.
        """
        elsewhere = self.slowest(at_pause=False) or 0

        def slow_anyway(request: Span) -> bool:
            met = filter(request.overlaps, self.pauses)
            paused = sum(min(request.ended, pause.ended) - max(request.began, pause.began) for pause in met)
            return paused <= REQUEST_TARGET < request.seconds - paused <= elsewhere

        slow = [each for each in self.requests(at_pause=True) if each[1].seconds > REQUEST_TARGET]
        return [(kind, request) for kind, request in slow if not slow_anyway(request)]

    def misses(self) -> Iterator[str]:
        yield from self.problems
        for action in self.actions:
            if action.status != "done":
                yield f"`{action.command}` ended as {action.status}: {action.message}"
        for during, when in ((True, "During actions"), (False, "Outside actions")):
            faults = [step for step in self.during_actions(during) if step.result != "right"]
            examples = {(step.name, step.result): step.detail for step in reversed(faults)}
            for (name, result), count in Counter((step.name, step.result) for step in faults).items():
                yield f"{when}, {count} {result} at '{name}'. The first: {examples[name, result]}"
        for kind, request in self.slowed():
            yield f"At a pause, {kind} took {request.seconds:.2f} s."
        if self.actions and not self.pauses:
            yield "No pause was reported."

    def row(self) -> str:
        def faults(during: bool) -> str:
            results = Counter(step.result for step in self.during_actions(during))
            return f"{results['failed'] + results['logged']} / {results['wrong']}"

        statuses = Counter(action.status for action in self.actions)
        paused = [pause.seconds for pause in self.pauses]
        cells = [
            self.application,
            "yes" if self.split else "no",
            f"{statuses['done']} of {len(self.actions)}",
            statuses["refused"],
            sum(step.result != "logged" for step in self.during_actions(True)),
            faults(during=True),
            faults(during=False),
            len(paused),
            f"{milliseconds(sum(paused))} ({milliseconds(max(paused, default=None))})",
            milliseconds(self.slowest(at_pause=True)),
            milliseconds(self.slowest(at_pause=False)),
            len(self.slowed()),
            f"{max((action.span.seconds for action in self.actions), default=0):.1f}",
            {True: "in force", False: "lost", None: "-"}[self.drain_held],
        ]
        return line(cells)


def milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1000:.0f}"
