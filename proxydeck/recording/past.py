from proxydeck.recording.joined import *  # noqa: F403 MOVED
