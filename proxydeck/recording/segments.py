from proxydeck.recording.reader import *  # noqa: F403 MOVED
