from proxydeck.actions.switch.verify import *  # noqa: F403 MOVED
