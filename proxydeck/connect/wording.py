"""Connection failures in words that name the real cause. ProxySQL reports nearly everything as error 1045."""

import re
import ssl

from proxydeck.connect.settings import ADMIN_PORT, Login
from proxydeck.model.address import Address

LOGIN_REFUSED = "refused the login"
_USE_ADMIN_PORT = f"Give ProxySQL's admin port, usually {ADMIN_PORT}, with -h and -P."


def wrong_server(address: Address, version_comment: str) -> str | None:
    """What is wrong with a server that should be an admin port, from its `@@version_comment`."""
    if "ProxySQL Admin" in version_comment:
        return None
    if "ProxySQL" in version_comment:
        return f"{address} is ProxySQL's port for applications, not its admin port. {_USE_ADMIN_PORT}"
    return f"{address} is a database node, not ProxySQL. {_USE_ADMIN_PORT}"


def no_answer(address: Address, seconds: float) -> str:
    return f"{address} did not answer within {seconds:g} s. It may be frozen, overloaded or behind a firewall."


def lost(address: Address) -> str:
    return f"The connection to {address} was lost."


def cannot_connect(address: Address, login: Login, error: Exception, *, admin: bool) -> str:
    code, text = getattr(error, "errno", None), getattr(error, "msg", None) or str(error)
    if code == 1045:
        return _denied(address, login, text, admin)
    if code == 1040 and "locally" in text:
        return (
            f"ProxySQL at {address} accepts the user {login.user!r} only from 127.0.0.1 or its socket. "
            "Run this on the proxy's host, or add another user to admin-admin_credentials and give it with -u."
        )
    if code == 2026:
        return f"{address} offers no TLS, which {login.tls.mode.value} demands. Turn it on there, or lower --ssl-mode."
    cause = error.__cause__ or error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return (
            f"The TLS certificate of {address} fails {login.tls.mode.value}: {cause.verify_message.rstrip('.')}. "
            "Give its CA with --ssl-ca, and for VERIFY_IDENTITY the host name that it was issued to."
        )
    if isinstance(cause, ssl.SSLError):
        return (
            f"TLS with {address} failed: {cause.reason or cause}. Check --ssl-mode, --ssl-ca, --ssl-cert and --ssl-key."
        )
    if isinstance(cause, OSError):
        advice = "Check that ProxySQL is running, and -h, -P or -S." if admin else ""
        return f"Cannot connect to {address}: {(cause.strerror or 'timed out').lower()}. {advice}".rstrip()
    if isinstance(code, int) and 1000 <= code < 2000:
        return f"{address} turned the connection down: {text} (error {code})."
    return f"{address} closed the connection or does not speak the MySQL protocol. {_USE_ADMIN_PORT * admin}".rstrip()


def statement_failed(text: str) -> str:
    return re.sub(r"^ProxySQL Admin Error: ", "", text).strip()


def _denied(address: Address, login: Login, text: str, admin: bool) -> str:
    refused = f"{address} {LOGIN_REFUSED} of {login.user!r}"
    if not admin:
        return f"{refused}: wrong user or password. Check --node-user and --node-password."
    if "ProxySQL" not in text:
        return f"{refused}, and it is a database node, not ProxySQL. {_USE_ADMIN_PORT}"
    if address.port == ADMIN_PORT + 1:
        return f"{refused}. Port {address.port} is usually ProxySQL's port for applications. {_USE_ADMIN_PORT}"
    # The application port answers an admin login with the very same words.
    elsewhere = "" if address.port in (0, ADMIN_PORT) else ", or this is not its admin port"
    return f"ProxySQL at {refused}: wrong user or password{elsewhere}. Check -u and -p against admin-admin_credentials."
