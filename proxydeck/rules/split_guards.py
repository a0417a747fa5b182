from proxydeck.rules.split_rows import *  # noqa: F403 MOVED
