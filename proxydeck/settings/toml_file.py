from proxydeck.settings.files import *  # noqa: F403 MOVED
