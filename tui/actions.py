"""What the keys do that belong to no one view."""

import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from proxydeck.actions.journal import Journal
from proxydeck.connect.sources import layer
from proxydeck.errors import InputError
from proxydeck.model.text import listing, plural
from proxydeck.themes import loader

from .dialogs.help import help_lines
from .dialogs.pager import Pager
from .dialogs.palette import Palette
from .dialogs.prompt import Prompt
from .dialogs.question import Question
from .feeds.live import LiveFeed
from .feeds.replay import ReplayFeed
from .widgets.changes import change_lines
from .widgets.fields import Checkbox, Input

if TYPE_CHECKING:
    from .app import App

_CHANGES_SHOWN = 500


class Actions:
    def __init__(self, app: "App") -> None:
        self.app = app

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
        if isinstance(self.app.feed, ReplayFeed):
            self.app.feed.toggle()
        else:
            self.app.pause(not self.app.paused)

    def action_faster(self) -> None:
        self.app.say(self.app.feed.change_pace(faster=True))

    def action_slower(self) -> None:
        self.app.say(self.app.feed.change_pace(faster=False))

    def action_theme(self) -> None:
        """A file that is broken is passed over, and its error shown."""
        names, problem = loader.available(), None
        start = names.index(self.app.theme.name) + 1 if self.app.theme.name in names else 0
        for name in names[start:] + names[:start]:
            try:
                self.app.use_theme(name)
                break
            except InputError as error:
                problem = error
        if problem:
            raise problem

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
        if app.feed.tape:
            raise InputError(f"Stop the recording first, with {app.keymap.first('record')}.")

        def add() -> None:
            known = (proxy.address for proxy in app.snapshot.proxies)
            app.settings = replace(app.settings, proxies=(*known, *members), members=False)
            feed = LiveFeed(app.settings, Journal())
            feed.history = app.feed.history
            app.use_feed(feed)

        texts = [
            f"This ProxySQL Cluster also has {listing(members)}.",
            "A switch of writer is safe only on all members together. They get the same login.",
        ]
        app.open(Question(app, "Add the other proxies", texts, "Connect", add))

    def action_record(self) -> None:
        from .feeds.tape import Tape

        app, feed = self.app, self.app.feed
        assert isinstance(feed, LiveFeed)
        if tape := feed.tape:

            def stop() -> None:
                app.say(f"Wrote {plural(feed.record(None), 'frame')} to {tape.path}. `proxydeck replay` opens it.")

            app.open(Question(app, "Stop recording", [f"Recording to {tape.path}."], "Stop", stop))
            return
        name = Input("File", time.strftime("proxydeck-%Y%m%d-%H%M%S.rec"), 66)
        redact = Checkbox("Redact hosts, users, schemas, comments and query text")

        def start() -> None:
            path = Path(layer.checked("File", layer.path, name.value))
            if os.path.lexists(path):
                raise InputError(f"{path} already exists. Choose another name.")
            feed.record(Tape(path, redact.value))
            app.say(f"Recording to {path}. {app.keymap.first('record')} stops.")

        texts = ["Every refresh goes into a file, for `proxydeck replay`. It never holds a password."]
        app.open(Question(app, "Record", texts, "Record", start, [name, redact]))

    def action_step(self) -> None:
        self._replay.move(lambda player: player.step(1))

    def action_step_back(self) -> None:
        self._replay.move(lambda player: player.step(-1))

    def action_next_change(self) -> None:
        if not self._replay.move(lambda player: player.next_change()):
            self.app.say("Nothing changes after this.")

    def action_previous_change(self) -> None:
        if not self._replay.move(lambda player: player.previous_change()):
            self.app.say("Nothing changed before this.")

    def action_go_to(self) -> None:
        replay = self._replay

        def go(text: str) -> None:
            replay.move(lambda player: player.seek(player.parse_time(text)))

        self.app.open(Prompt(self.app, "Go to (14:03:35, 90s, +5m or -30s)", "", go))

    def action_leave_rehearsal(self) -> None:
        self.app.leave_rehearsal()

    @property
    def _replay(self) -> ReplayFeed:
        if not isinstance(self.app.feed, ReplayFeed):
            raise InputError(
                f"This is a rehearsal. {self.app.keymap.first('leave_rehearsal')} returns to the recording."
            )
        return self.app.feed

    def _require_journal(self) -> None:
        if self.app.feed.mode:
            raise InputError("A recording and its rehearsals have no journal, so there is nothing to undo or recover.")
