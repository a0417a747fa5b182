"""The environment for a command of the operator's that proxydeck runs."""

import os
from fnmatch import fnmatchcase

from proxydeck.settings.values import Settings

_PASSWORD_VARIABLES = ("PROXYDECK_*PASSWORD*", "MYSQL_PWD")


def child_environment(settings: Settings) -> dict[str, str]:
    """This process's environment without the passwords.

    It drops the variables that are meant for a password. It also drops any that has one of their values, or the
    password of a login in the settings, either alone or in an address such as mysql://dba:PASSWORD@db1.
    """
    named = {name for name in os.environ if any(fnmatchcase(name, pattern) for pattern in _PASSWORD_VARIABLES)}
    logins = (login for login in (settings.login, settings.node_login) if login)
    passwords = {*(login.password for login in logins), *(os.environ[name] for name in named)} - {""}
    copies = {name for name, value in os.environ.items() if any(p == value or f":{p}@" in value for p in passwords)}
    return {name: value for name, value in os.environ.items() if name not in named | copies}
