from proxydeck.recording.redact import *  # noqa: F403 MOVED
