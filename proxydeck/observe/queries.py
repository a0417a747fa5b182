from proxydeck.observe.rates import *  # noqa: F403 MOVED
