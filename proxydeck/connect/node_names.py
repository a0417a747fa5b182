"""The names that nodes have given themselves, kept so that a node can still be called by its name while it is down."""

import contextlib
import json
import os
import tempfile
from functools import cached_property
from pathlib import Path

from proxydeck.model.address import Address
from proxydeck.settings.folders import state_folder

VERSION = 1


class NodeNames:
    """The names of the nodes behind one proxy. The file is only a convenience, so its failures are ignored."""

    def __init__(self, proxy: Address) -> None:
        # The same node address behind another proxy may be another node.
        self._proxy = str(proxy)
        self._path = state_folder() / "node-names.json"

    def recall(self, node: Address) -> str | None:
        return self._names.get(str(node))

    def remember(self, node: Address, name: str) -> None:
        if self.recall(node) == name:
            return
        self._names[str(node)] = name
        stored = _read(self._path)
        if stored is not None:
            with contextlib.suppress(OSError):
                _write(self._path, {**stored, self._proxy: {**stored.get(self._proxy, {}), str(node): name}})

    @cached_property
    def _names(self) -> dict[str, str]:
        return (_read(self._path) or {}).get(self._proxy, {})


def _read(path: Path) -> dict[str, dict[str, str]] | None:
    """The names by proxy and node. None if a later release wrote the file, which must then be left as it is."""
    try:
        document = json.loads(path.read_bytes())
        if document["version"] != VERSION:
            return None
        return {proxy: {node: str(name) for node, name in own.items()} for proxy, own in document["proxies"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def _write(path: Path, names: dict[str, dict[str, str]]) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".names-", delete=False) as draft:
        json.dump({"version": VERSION, "proxies": names}, draft)
    os.replace(draft.name, path)
