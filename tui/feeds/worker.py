from proxydeck.tui.feeds.base import *  # noqa: F403 MOVED
