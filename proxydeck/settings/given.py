from proxydeck.settings.precedence import *  # noqa: F403 MOVED
