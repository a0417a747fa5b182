from proxydeck.tui.keys import *  # noqa: F403 MOVED
