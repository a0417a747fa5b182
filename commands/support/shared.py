from proxydeck.commands.support.options import *  # noqa: F403 MOVED
