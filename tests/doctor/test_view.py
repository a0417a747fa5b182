"""The console's Doctor view."""

from tests.lab import simulate
from tests.tui.conftest import console  # noqa: F401


async def test_the_selected_finding_is_explained_and_fixed(console):  # noqa: F811
    sim = simulate(weights=(5, 5, 5), interval_ms=200)
    deck = await console(sim)
    await deck.press("7")
    await deck.sees("Doctor 1 warning, 3 info", "Of these db3:3306 ranks first", "Cost: The order of election", "F fix")
    assert deck.selected.startswith("warning weight-tie ready")

    await deck.press("F")
    await deck.sees("Plan: doctor --fix weight-tie")
    assert sim.changes == []
    assert (await deck.apply()).exit == 0
    await deck.press("escape")
    await deck.until(lambda: "3 info" in deck.text and "warning" not in deck.text)


async def test_a_finding_without_a_safe_fix_opens_no_dialog(console):  # noqa: F811
    deck = await console(simulate(reader_mode=0))
    await deck.press("7", "F")
    assert deck.dialog is None and "no fix that is safe" in deck.text


async def test_the_fix_is_for_the_cluster_of_the_selected_row(console):  # noqa: F811
    deck = await console(simulate(clusters=2, weights=(5, 5, 5)), size=(120, 40))
    await deck.press("7", "j", "F")
    await deck.planned()
    assert "db6:3306" in deck.text and "db3:3306" not in deck.text


async def test_gaps_and_silenced_findings_are_not_a_clean_bill(console):  # noqa: F811
    sim = simulate(reader_mode=0)
    sim.node_login = False
    deck = await console(sim, silence=frozenset({"plain-load-unsafe", "known-vulnerability"}))
    await deck.press("7")
    await deck.sees("No finding in what could be examined; 2 silenced", "--node-user", "quorum-at-risk")


async def test_read_only_mode_offers_no_fix(console):  # noqa: F811
    deck = await console(simulate(weights=(5, 5, 5)), read_only=True)
    await deck.press("7")
    assert "weight-tie" in deck.text and "F fix" not in deck.text and "shows the plan" not in deck.text
    await deck.press("F")
    assert deck.dialog is None
