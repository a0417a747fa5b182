"""Reasons for a failed login that have no MySQL error code. `wording` turns them into messages."""


class UnsupportedMethod(Exception):
    """The server asked for an authentication method that the driver lacks. The argument is the method's name."""


class ClearPasswordWanted(Exception):
    """The server would take the password only in clear, and there is no TLS. The argument is the method's name."""


class UnreadableVersion(Exception):
    """The server announced a version that the driver does not accept. The argument is that version."""
