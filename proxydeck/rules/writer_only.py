from proxydeck.rules.split import *  # noqa: F403 MOVED
