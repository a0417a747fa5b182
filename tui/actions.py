"""What the keys do that belong to no one view."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from proxydeck.actions.journal import Journal
from proxydeck.errors import InputError
from proxydeck.model.text import listing
from proxydeck.themes import loader

from .dialogs.help import help_lines
from .dialogs.pager import Pager
from .dialogs.palette import Palette
from .dialogs.question import Question
from .feeds.live import LiveFeed
from .widgets.changes import change_lines

if TYPE_CHECKING:
    from .app import App

_CHANGES_SHOWN = 500


class Actions:
    def __init__(self, app: "App") -> None:
        self.app = app
        # The theme last tried, so that a broken file does not end the round.
        self._theme = app.theme.name

    def action_help(self) -> None:
        self.app.open(Pager(self.app, "Help", partial(help_lines, self.app)))

    def action_palette(self) -> None:
        self.app.open(Palette(self.app))

    def action_changes(self) -> None:
        self.app.open(Pager(self.app, "Changes", lambda width: change_lines(self.app, width, _CHANGES_SHOWN)))

    def action_next_view(self, step: int = 1) -> None:
        views = self.app.views
        self.app.tab = views[(views.index(self.app.tab) + step) % len(views)]

    def action_previous_view(self) -> None:
        self.action_next_view(-1)

    def action_pause(self) -> None:
        self.app.pause(not self.app.paused)

    def action_faster(self) -> None:
        self.app.say(self.app.feed.change_pace(faster=True))

    def action_slower(self) -> None:
        self.app.say(self.app.feed.change_pace(faster=False))

    def action_theme(self) -> None:
        names = loader.available()
        self._theme = names[(names.index(self._theme) + 1) % len(names)] if self._theme in names else names[0]
        self.app.use_theme(self._theme)

    def action_load(self) -> None:
        from .dialogs import verbs

        self.app.propose(*verbs.load(self.app.feed.appraisal.not_loaded), title="load")

    def action_save(self) -> None:
        from .dialogs import verbs

        self.app.propose(*verbs.save(self.app.feed.appraisal.unsaved), title="save")

    def action_undo(self) -> None:
        from .dialogs import verbs

        self._require_journal()
        self.app.propose(*verbs.undo(self.app.feed.entries), title="undo")

    def action_recover(self) -> None:
        from .dialogs import verbs

        self._require_journal()
        self.app.propose(*verbs.recover(self.app.feed.entries), title="recover")

    def action_members(self) -> None:
        app = self.app
        members = app.snapshot.unlisted_members
        if not members:
            raise InputError("The proxies list no other member in proxysql_servers.")
        if app.feed.recording:
            raise InputError(f"Stop the recording first, with {app.keymap.first('record')}.")

        def add() -> None:
            known = (proxy.address for proxy in app.snapshot.proxies)
            app.settings = replace(app.settings, proxies=(*known, *members), members=False)
            feed = LiveFeed(app.settings, Journal())
            feed.history = app.feed.history
            app.feed.close()
            app.use_feed(feed)

        texts = [
            f"This ProxySQL Cluster also has {listing(members)}.",
            f"A switch of writer is safe only on all members together. They get the same login.",
        ]
        app.open(Question(app, "Add the other proxies", texts, "Connect", add))

    def _require_journal(self) -> None:
        if self.app.feed.mode:
            raise InputError("A recording and its rehearsals have no journal, so there is nothing to undo or recover.")
