from proxydeck.recording.player import *  # noqa: F403 MOVED
