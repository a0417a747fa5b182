"""The environment for a command of the operator's that proxydeck runs."""

import os
from fnmatch import fnmatchcase

from proxydeck.settings.values import Settings

_PASSWORD_VARIABLES = ("PROXYDECK_*PASSWORD*", "MYSQL_PWD")


def child_environment(settings: Settings) -> dict[str, str]:
    """This process's environment without the passwords.

    It drops the variables that are meant for a password, and any other variable that has the same value as one of
    those or as the password of a login in the settings.
    """
    named = {name for name in os.environ if any(fnmatchcase(name, pattern) for pattern in _PASSWORD_VARIABLES)}
    logins = (login for login in (settings.login, settings.node_login) if login)
    passwords = {*(login.password for login in logins), *(os.environ[name] for name in named)} - {""}
    return {name: value for name, value in os.environ.items() if name not in named and value not in passwords}
