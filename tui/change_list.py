from proxydeck.tui.widgets.changes import *  # noqa: F403 MOVED
