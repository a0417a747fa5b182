from proxydeck.rules.chain import *  # noqa: F403 MOVED
