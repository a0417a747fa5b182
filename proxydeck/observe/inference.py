from proxydeck.observe.writer_changes import *  # noqa: F403 MOVED
