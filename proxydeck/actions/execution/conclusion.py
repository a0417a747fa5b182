"""An action's outcome. Whatever it says of the proxies has been read back from them after the last write."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from proxydeck.actions.execution.lasting import OnDisk
from proxydeck.actions.halt import Halt, TakenBack
from proxydeck.actions.planning.journal_entry import Entry, Status
from proxydeck.actions.planning.lasting import SaveOwn
from proxydeck.actions.planning.outcome import Outcome, pauses_in_words
from proxydeck.actions.planning.plan import Plan, Step
from proxydeck.actions.planning.recovered_rows import RecoveredRows
from proxydeck.actions.planning.recovery import missing_secrets
from proxydeck.actions.planning.session_plan import AwaitIdle
from proxydeck.actions.run import Run, why_unreadable
from proxydeck.errors import Exit
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.edits import SERVERS_TABLE
from proxydeck.model.sessions import whose
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import SERVERS, Layer
from proxydeck.model.text import listing, plural
from proxydeck.rules import temporary_settings

NO_ANSWER = "no answer, state unknown"


@frozen
class Conclusion:
    plan: Plan
    run: Run
    entry: Entry
    # This reading was made after the last write.
    snapshot: Snapshot
    # The entry whose rows were staged, with all that the proxies know of it.
    recorded: Entry
    on_disk: OnDisk
    # The steps that were not finished.
    undone: Sequence[Step]

    @cached_property
    def _writers(self) -> dict[Address, tuple[Address, ...]]:
        """The writers on each proxy that could be read and has the cluster."""
        readable = (proxy for proxy in self.snapshot.proxies if not why_unreadable(proxy))
        group = self.plan.cluster
        clusters = ((p, self.snapshot.cluster_on(p, group)) for p in readable if group is not None)
        return {
            proxy.address: cluster.writers for proxy, cluster in clusters if cluster and cluster.definition.has_writer
        }

    @property
    def _changed(self) -> bool:
        """Whether anything was changed.

        A recovery that has gone back counts, because it has removed the staged rows.
        """
        return self.run.changed or (self.plan.recovery is not None and self.run.wrote)

    @cached_property
    def _missing_secrets(self) -> str:
        """What a repair could not write. `recover` says that in its plan."""
        was_completed = self.run.report.was_repaired and self.run.committed and not self.plan.recovery
        return missing_secrets(self.recorded, self.snapshot) if was_completed else ""

    def outcome(self, halt: Halt | None) -> Outcome:
        halt, report = halt or self._contradiction(), self.run.report
        first = str(halt) if halt else f"Done, and verified in {time.time() - self.entry.at:.1f} s."
        sentences = [
            first,
            *self._state_sentences(halt),
            *pauses_in_words(report.pauses),
            *filter(None, () if halt else report.verdicts or ()),
            *filter(None, [report.replication]),
            *(remark for remark in report.remarks if remark not in first),
            *self._restart_and_disk_sentences(halt),
            *self._what_is_left(halt),
        ]
        unfinished = halt is not None and halt.status is Status.UNFINISHED
        saved = False if self._missing_secrets else self.on_disk.saved
        outcome = Outcome(
            Status.DONE, Exit.OK, " ".join(sentences), self._changed or unfinished,
            next(iter(self._writers.values()), ()), self._states(), self.entry.id, tuple(report.ended),
            left=tuple(report.left), pauses=tuple(report.pauses), saved=saved,
        )  # fmt: skip
        if halt is None:
            return outcome
        return replace(outcome, status=halt.status, exit=halt.exit, why=first, guards=halt.guards, clients=halt.clients)

    def _state_sentences(self, halt: Halt | None) -> Iterator[str]:
        status = halt and halt.status
        if status is Status.REFUSED:
            yield "Nothing was changed."
        elif status is Status.ROLLED_BACK and not self._changed:
            if not isinstance(halt, TakenBack):
                yield "The action was taken back."
            as_before = all(set(own) == set(self.plan.writers) for own in self._writers.values())
            if as_before and not self.run.report.edited_by_others:
                yield "The server roles are as they were before."
        if status is not Status.REFUSED or self._differ:
            yield from self._writer_sentences()

    def _restart_and_disk_sentences(self, halt: Halt | None) -> Iterator[str]:
        in_line = not (self._missing_secrets or (halt and halt.status is Status.UNFINISHED))
        fate = "and has been set to the right state again" if in_line else "with the configuration on its disk"
        restarted = sorted(address for address, proxy in self.run.claimed.items() if proxy.has_restarted)
        yield from (f"{address} has restarted, {fate}." for address in restarted)
        yield from [self._missing_secrets] if self._missing_secrets else self.on_disk.sentences
        followed = (proxy for proxy in self.snapshot.answering if proxy.address in self.recorded.followed_on)
        if staged := [p.address for p in followed if RecoveredRows(self.recorded, p, True).has_staged_rows(Layer.DISK)]:
            yield (
                f"Staged rows have been saved to disk on {listing(staged)}, and a restart would load them. "
                f"`proxydeck save {SERVERS.name}` replaces them."
            )

    def _what_is_left(self, halt: Halt | None) -> Iterator[str]:
        if self.run.report.left and not halt:
            left = whose(self.run.report.left)
            yield f"Still on the old writer: {left}. `proxydeck status` shows when they have gone."
        for node, count in self._still_connected().items() if self._changed else ():
            yield (
                f"ProxySQL still has {plural(count, 'connection')} to {node}, which can get a few queries. "
                f"`proxydeck drain {node}` waits for its clients and closes the rest."
            )
        # What was done is written to disk even if the step for that was not reached.
        undone = [step.title for step in self.undone if not (step.restores or isinstance(step, SaveOwn))]
        if undone and halt and halt.status is Status.DIVERGED:
            yield f"Steps not finished: {'; '.join(undone)}."

    def _contradiction(self) -> Halt | None:
        """The Halt for a fault that came after the steps had verified their work, or None if there was none."""
        unread = [p for p in self.snapshot.proxies if p.address in self.run.claimed and why_unreadable(p)]
        if unread:
            return Halt(Status.DIVERGED, f"It was done, but {unread[0].address} cannot be read now.")
        if back := self._serving_again():
            return Halt(
                Status.DIVERGED, f"It was done, but has been changed since: {listing(back)} gets traffic again."
            )
        own = (set(writers) for address, writers in self._writers.items() if address in self.run.claimed)
        if self.run.report.verdicts is not None and any(each != set(self.plan.predicted_writers) for each in own):
            return Halt(Status.DIVERGED, "It was done, but the writer has changed again since.")
        if self._missing_secrets:
            return Halt(Status.DIVERGED, "It is in force only in part.")
        if self.on_disk.failed:
            return Halt(Status.DIVERGED, "It is in force, but a restart of ProxySQL would take it back.")
        return None

    def _serving_again(self) -> list[Address]:
        """The nodes that the action has waited for clients to leave, and that have a serving row now."""
        waits = [step for step in self.plan.steps if isinstance(step, AwaitIdle) and step.entirely]
        rows = (p.serving_rows.intersection(w.rows.get(p.address, ())) for p in self.snapshot.answering for w in waits)
        return sorted({node for own in rows for _, node in own})

    def _still_connected(self) -> Counter[Address]:
        """The connections on rows that the action has drained, where it has not waited for all of them to go."""
        nodes = {edit.node for edit in self.recorded.reverse if edit.table == SERVERS_TABLE}
        found = Counter[Address]()
        for row in (row for proxy in self.snapshot.answering for row in proxy.drained_pools if row.address in nodes):
            found[row.address] += row.used + row.free
        return +found

    @property
    def _differ(self) -> bool:
        return len({frozenset(writers) for writers in self._writers.values() if writers}) > 1

    def _writer_sentences(self) -> Iterator[str]:
        states = self._states()
        if self._differ:
            yield "The proxies have DIFFERENT WRITERS."
        if len(set(states.values())) > 1:
            yield from (f"On {address}: {state}." for address, state in states.items())
        elif self._writers:
            proxy = next(each for each in self.snapshot.proxies if each.address in self._writers)
            drained = {row.address for row in proxy.servers() if row.drained and row.hostgroup == self.plan.cluster}
            writers = (f"{node} (drained)" if node in drained else node for node in self._writers[proxy.address])
            yield f"The writer is {listing(writers)}."

    def _states(self) -> dict[Address, str]:
        states, writers = {}, self._writers
        for proxy in self.snapshot.proxies:
            state = f"writer {listing(writers[proxy.address])}" if proxy.address in writers else "answers"
            if proxy.address in self.run.lost:
                state += ", but dropped out midway"
            states[proxy.address] = NO_ANSWER if why_unreadable(proxy) else state
        return states


def unfinished(run: Run, first: str, problem: str | None) -> Halt:
    """The Halt for an action that has to leave something for `recover`."""
    sentences = [first, run.losses if run.losses not in first else ""]
    if run.lost and not run.may_return and not run.proxies:
        sentences.append("It has written nothing since. Look at `proxydeck status` before you act again.")
        return Halt(Status.UNFINISHED, " ".join(filter(None, sentences)))
    if problem and run.proxies and problem not in first:
        sentences.append(f"That could not be repaired: {problem}")
    sentences.append(f"Run `proxydeck recover`{' once every proxy answers' if run.lost else ''}.")
    if run.temporary.edits:
        left = dict.fromkeys(f"{temporary_settings.describe(edit)} on {edit.proxy}" for edit in run.temporary.edits)
        sentences.append(f"That also puts back what may still be in force: {listing(left)}.")
    return Halt(Status.UNFINISHED, " ".join(filter(None, sentences)))


def unread(run: Run, entry: Entry, why: str) -> Outcome:
    """The outcome of an action whose result could not be read back at all."""
    message = f"{why} The result has not been read back. Look at `proxydeck status`, and run `proxydeck recover`."
    states = dict.fromkeys(run.claimed, "state unknown")
    return Outcome(Status.UNFINISHED, Exit.DIVERGED, message, True, proxies=states, entry=entry.id)
