from proxydeck.actions.switch.proxy_pause import *  # noqa: F403 MOVED
