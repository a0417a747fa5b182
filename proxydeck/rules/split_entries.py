from proxydeck.rules.split_refusals import *  # noqa: F403 MOVED
