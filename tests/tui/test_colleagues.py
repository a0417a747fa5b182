"""A colleague's action in the console."""

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.records.journal import Journal
from proxydeck.actions.verbs.promote import Promote
from proxydeck.tui.feeds import live
from proxydeck.tui.widgets.changes import change_entries
from tests.lab import simulate


async def test_it_is_shown_with_its_person_reason_and_events_and_is_not_offered_to_undo(console, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "_OTHERS_ACTIONS_EVERY", 0.2)
    monkeypatch.setenv("SUDO_USER", "alice")
    sim = simulate()
    deck = await console(sim, size=(160, 40))
    await deck.sees("WRITER")
    executor = Executor(sim, Journal(tmp_path / "colleague"))
    await executor.apply(await executor.propose(Promote("db2"), Options(reason="[b]kernel patch")), print)
    await deck.until(lambda: any(entry.is_only_shared for entry in deck.app.screen.state.shown.entries))
    await deck.sees('"[b]kernel patch"', "alice as ")
    (change,) = change_entries(deck.app.screen.state, None)
    assert change.action.title == "promote db2:3306" and "writer" in {step.kind for step in change.steps}
    await deck.press("Z")
    await deck.sees("The journal has no finished action")
