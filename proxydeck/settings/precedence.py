"""Which sources are read, and in which order they win. What the user named beats the default files."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from proxydeck.errors import InputError
from proxydeck.model.address import Address
from proxydeck.settings import option_file, percona
from proxydeck.settings.files import Remarks, is_readable, read_text
from proxydeck.settings.merge import ADDRESS_KEYS, merge, overlap, proxies_of, to_settings
from proxydeck.settings.parsing import PARSERS, REPLICATION_KEYS, Setting, Source, checked, flag, path
from proxydeck.settings.profiles import Profiles, read_profiles
from proxydeck.settings.values import Settings
from proxydeck.storage import config_folder

# The settings that the environment can give, as PROXYDECK_HOST and so on.
VARIABLES = ("host", "port", "user", "password", "node_user", "node_password", *REPLICATION_KEYS)
# The settings of a profile that still apply when the user connects to a different proxy.
KEPT_ANYWHERE = ("read_only", "theme", "mouse", "refresh", "keys")


class Resolver:
    """Settings on demand. `options` holds the connection options that were given, by name: `ssl_ca` for --ssl-ca."""

    def __init__(self, options: Mapping[str, Any], environ: Mapping[str, str] = os.environ) -> None:
        self.options = options
        # Complete once `values` has been read.
        self.remarks = Remarks()
        self._environ = environ
        self._home = Path(environ.get("HOME") or os.path.expanduser("~"))

    def __call__(self) -> Settings:
        """The whole settings. The first call may ask for a password or run a password command."""
        return self._settings

    def without_secrets(self) -> Settings:
        """The settings with empty passwords, for work that connects to nothing."""
        return to_settings(self.values, secrets=False)

    @cached_property
    def _settings(self) -> Settings:
        return to_settings(self.values, secrets=True)

    @cached_property
    def profiles(self) -> Profiles:
        return read_profiles(config_folder(self._environ, self._home) / "config.toml", self.remarks)

    @cached_property
    def values(self) -> Source:
        sources = [_from_options(self.options), *self._named_sources(), _from_environment(self._environ)]
        self._add_default_profile(sources)
        sources.append(self._for_its_own_proxy(self.profiles.shared, sources))
        if "defaults_file" not in self.options and "no_defaults" not in self.options:
            self._add_default_files(sources)
        values = merge([*sources, self._read_only_proxies(sources)])
        self._note_other_users(sources, values)
        return values

    def _named_sources(self) -> list[Source]:
        sources = []
        if "login_path" in self.options:
            file = Path(self._environ.get("MYSQL_TEST_LOGIN_FILE") or self._home / ".mylogin.cnf")
            sources += option_file.read_login_path(file, self.options["login_path"], self.remarks)
        if "defaults_file" in self.options:
            sources += self._defaults_file(Path(checked("--defaults-file", path, self.options["defaults_file"])))
        if "profile" in self.options:
            sources.append(self.profiles.pick(Setting(self.options["profile"], "--profile")))
        return sources

    def _defaults_file(self, file: Path) -> list[Source]:
        text = read_text(file)
        if percona.is_percona(text):
            sources = [percona.read_percona(text, file, self.remarks)]
        else:
            entries = list(option_file.parse(text, file))
            sources = option_file.with_client(option_file.proxy_groups(entries, self.remarks), entries, self.remarks)
        if not any(sources):
            raise InputError(f"{file} has no connection options. Put them under [client] or [proxydeck].")
        return sources

    def _add_default_profile(self, sources: list[Source]) -> None:
        if "profile" in self.options:
            return
        variable = self._environ.get("PROXYDECK_PROFILE")
        name = Setting(variable, "PROXYDECK_PROFILE") if variable else self.profiles.default
        if name:
            sources.append(self._for_its_own_proxy(self.profiles.pick(name), sources))
        elif self.profiles.named:
            self.remarks.notes.append(f"No profile is in use. --profile takes: {', '.join(self.profiles.named)}.")

    def _for_its_own_proxy(self, source: Source, stronger: list[Source]) -> Source:
        """Limit a default source to its own proxy. For any other proxy, its login and its label are dropped."""
        own = proxies_of([source])
        if not source.only(*ADDRESS_KEYS) or overlap(own.value, proxies_of([*stronger, source]).value):
            return source
        self.remarks.notes.append(f"The settings around {own.origin} are not used: they are for another proxy.")
        return source.only(*KEPT_ANYWHERE)

    def _add_default_files(self, sources: list[Source]) -> None:
        file = self._home / ".my.cnf"
        try:
            entries = list(option_file.parse(read_text(file), file)) if is_readable(file, self.remarks) else []
            sources += option_file.proxy_groups(entries, self.remarks)
            client = option_file.read_groups(entries, option_file.CLIENT_GROUPS, self.remarks)
            if option_file.is_for_proxy(client):
                sources += [client, self._system_file([*sources, client])]
            else:
                sources.append(self._system_file(sources))
                sources.append(option_file.borrow_login(client, sources, self.remarks))
        except InputError as error:
            raise InputError(f"{error} --no-defaults skips this file.") from None

    def _system_file(self, stronger: list[Source]) -> Source:
        file = percona.SYSTEM_FILE
        if not is_readable(file, self.remarks):
            return Source()
        try:
            return self._for_its_own_proxy(percona.read_percona(read_text(file), file, self.remarks), stronger)
        except InputError as error:
            # The file belongs to root and may work well for Percona's scripts, so the error is raised only if it is
            # needed.
            values = merge(stronger)
            if values.is_default("proxies") or values.is_default("password"):
                raise
            self.remarks.warn(f"{error} The file is not used.")
            return Source()

    def _read_only_proxies(self, sources: list[Source]) -> Source:
        """Turn on read-only mode if a read-only profile lists one of the proxies, however that proxy was named.

        This does not apply to a proxy that the chosen profile also lists.
        """
        values = merge(sources)
        chosen = self.profiles.named.get(values.value("profile"), Source())
        others = [proxy for proxy in values.value("proxies") if not _lists(chosen, proxy)]
        for name, profile in self.profiles.named.items():
            if profile.value("read_only") and any(_lists(profile, proxy) for proxy in others):
                return Source(read_only=Setting(True, f"{profile['read_only'].origin} (profile {name} has this proxy)"))
        return Source()

    def _note_other_users(self, sources: list[Source], values: Source) -> None:
        for source in sources:
            for user, password in (("user", "password"), ("node_user", "node_password"), REPLICATION_KEYS):
                if password in source and user in source and values.is_default(password):
                    self.remarks.notes.append(
                        f"The password at {source[password].origin} is not used: it belongs to {source.value(user)}."
                    )


def _lists(profile: Source, proxy: Address) -> bool:
    return "host" in profile and overlap([proxy], proxies_of([profile]).value)


def _from_options(options: Mapping[str, Any]) -> Source:
    for one, other in (("password", "password_command"), ("defaults_file", "no_defaults")):
        if one in options and other in options:
            raise InputError(f"{flag(one)} and {flag(other)} contradict each other. Give one of them.")
    source = Source()
    for key, raw in options.items():
        if key in PARSERS:
            source.put(key, raw, flag(key))
    if "socket" in source and "host" in source and source.value("host") != (("localhost", None),):
        raise InputError("--host and --socket name different proxies. Give one, or both as --host HOST,/SOCKET.")
    return source


def _from_environment(environ: Mapping[str, str]) -> Source:
    """The settings in the environment. An empty variable counts as not set."""
    source = Source()
    for key in VARIABLES:
        name = f"PROXYDECK_{key.upper()}"
        if environ.get(name):
            source.put(key, environ[name], name)
    return source
