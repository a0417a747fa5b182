"""Which sources are read, and in which order they win."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from proxydeck.connect.settings import Settings
from proxydeck.connect.sources.given import from_environment, from_options
from proxydeck.connect.sources.layer import Layer
from proxydeck.connect.sources.merge import merge, to_settings


class Resolver:
    """Settings on demand. `options` holds the connection options that were given, by name: `ssl_ca` for --ssl-ca."""

    def __init__(self, options: Mapping[str, Any], environ: Mapping[str, str] = os.environ) -> None:
        self.options = options
        self._environ = environ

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
    def values(self) -> Layer:
        return merge([from_options(self.options), from_environment(self._environ)])
