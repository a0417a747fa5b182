"""Connection failures in words that name the real cause. ProxySQL reports nearly everything as error 1045."""

import ssl

from proxydeck.errors import LinkCause, LinkError
from proxydeck.model.address import Address
from proxydeck.settings.values import ADMIN_PORT, Login, SslMode

_USE_ADMIN_PORT = f"Give ProxySQL's admin port, usually {ADMIN_PORT}, with -h and -P."
# A server asks for a method by the name of its client side, which is not the name in CREATE USER.
_METHODS = {"client_ed25519": "ed25519", "dialog": "PAM", "auth_gssapi_client": "GSSAPI"}


class UnsupportedMethod(Exception):
    """The server asked for an authentication method that the driver lacks. The argument is the method's name."""


class ClearPasswordWanted(Exception):
    """The server would take the password only in clear, and there is no TLS. The argument is the method's name."""


class UnreadableVersion(Exception):
    """The server announced a version that the driver does not accept. The argument is that version."""


def is_from_server(code: object) -> bool:
    """The 2000s are the client's own codes, and so are 3024 and 4031, which it uses for timeouts."""
    return isinstance(code, int) and code >= 1000 and not 2000 <= code < 3000 and code not in (3024, 4031)


def wrong_server(address: Address, version_comment: str) -> str | None:
    """What is wrong with a server that should be an admin port, from its `@@version_comment`."""
    if "ProxySQL Admin" in version_comment:
        return None
    if "ProxySQL" in version_comment:
        return f"{address} is ProxySQL's port for applications, not its admin port. {_USE_ADMIN_PORT}"
    return f"{address} is a database node, not ProxySQL. {_USE_ADMIN_PORT}"


def no_answer(address: Address, seconds: float) -> LinkError:
    message = f"{address} did not answer within {seconds:g} s. It may be frozen, overloaded or behind a firewall."
    return LinkError(message, LinkCause.UNREACHABLE)


def cannot_connect(address: Address, login: Login, error: Exception, *, admin: bool) -> LinkError:
    if refusal := _refused_login(address, login, error, admin):
        return LinkError(refusal, LinkCause.LOGIN_REFUSED)
    cause = error.__cause__ or error
    if isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError):
        advice = "Check that ProxySQL is running, and -h, -P or -S." if admin else ""
        message = f"Cannot connect to {address}: {(cause.strerror or 'timed out').lower()}. {advice}"
        is_closed = isinstance(cause, ConnectionRefusedError)
        return LinkError(message.rstrip(), LinkCause.PORT_CLOSED if is_closed else LinkCause.UNREACHABLE)
    return LinkError(_other_failure(address, login, error, admin))


def _code_and_text(error: Exception) -> tuple[int | None, str]:
    return getattr(error, "errno", None), getattr(error, "msg", None) or str(error)


def _refused_login(address: Address, login: Login, error: Exception, admin: bool) -> str | None:
    code, text = _code_and_text(error)
    refused = f"{address} refused the login of {login.user!r}"
    if isinstance(error, UnsupportedMethod):
        return (
            f"{refused}: the account uses {_METHODS.get(text, text)} authentication, which proxydeck's driver lacks. "
            "Use an account with mysql_native_password or caching_sha2_password."
        )
    if isinstance(error, ClearPasswordWanted):
        return (
            f"{refused}: it asks for the password in clear ({text}), which proxydeck sends only over TLS. "
            f"{_use_tls(login, admin)}"
        )
    if code == 3159:
        return f"{refused}: it takes only TLS connections (require_secure_transport). {_use_tls(login, admin)}"
    return _denied(refused, address, login, text, admin) if code == 1045 else None


def _other_failure(address: Address, login: Login, error: Exception, admin: bool) -> str:
    code, text = _code_and_text(error)
    if isinstance(error, UnreadableVersion):
        return _unreadable_version(address, text, admin)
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
    if is_from_server(code):
        return f"{address} turned the connection down: {text.rstrip('.')} (error {code})."
    return f"{address} closed the connection or does not speak the MySQL protocol. {_USE_ADMIN_PORT * admin}".rstrip()


def cause_of(message: str) -> str:
    """The cause in a message from this module, without the advice about proxydeck's options that follows it."""
    return message.partition(". ")[0].rstrip(".") + "."


def _use_tls(login: Login, admin: bool) -> str:
    if login.tls.mode is SslMode.DISABLED:
        return f"Give --{'' if admin else 'node-'}ssl-mode REQUIRED."
    return f"Turn on TLS there{', with mysql-have_ssl' if admin else ''}."


def _unreadable_version(address: Address, version: str, admin: bool) -> str:
    cause = f"{address} announces the version {version!r}, and the driver needs three numbers, from 4.1.0 up."
    if not admin:
        return f"{cause} Correct the `version` option of that server."
    return (
        f"{cause} Log in to it with the mariadb or mysql client, and run, with your nodes' version: "
        "SET mysql-server_version='8.0.36'; LOAD MYSQL VARIABLES TO RUNTIME;"
    )


def _denied(refused: str, address: Address, login: Login, text: str, admin: bool) -> str:
    if not admin:
        # An account with REQUIRE SSL gets the very same answer, as does require_secure_transport on MariaDB 10.
        plain = ", or the node requires TLS for it" if login.tls.mode is SslMode.DISABLED and address.port else ""
        return f"{refused}: wrong user or password{plain}. Check --node-user and --node-password."
    if "ProxySQL" not in text:
        return f"{refused}, and it is a database node, not ProxySQL. {_USE_ADMIN_PORT}"
    if address.port == ADMIN_PORT + 1:
        return f"{refused}. Port {address.port} is usually ProxySQL's port for applications. {_USE_ADMIN_PORT}"
    # The application port answers an admin login with the very same words.
    elsewhere = "" if address.port in (0, ADMIN_PORT) else ", or this is not its admin port"
    return f"ProxySQL at {refused}: wrong user or password{elsewhere}. Check -u and -p against admin-admin_credentials."
