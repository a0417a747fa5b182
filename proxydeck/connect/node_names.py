"""The names that nodes have given themselves, kept so that a node can still be called by its name while it is down."""

from functools import cached_property
from pathlib import Path
from typing import TypedDict

from proxydeck.model.address import Address
from proxydeck.storage import Damaged, Newer, parsed, state_folder, try_to_save

VERSION = 1


class _Stored(TypedDict):
    proxies: dict[str, dict[str, str]]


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
            stored.setdefault(self._proxy, {})[str(node)] = name
            try_to_save(self._path, {"version": VERSION, "proxies": stored})

    @cached_property
    def _names(self) -> dict[str, str]:
        return (_read(self._path) or {}).get(self._proxy, {})


def _read(path: Path) -> dict[str, dict[str, str]] | None:
    """The names by proxy and node. None if a later release wrote the file, which must then be left as it is."""
    try:
        return parsed(path.read_bytes(), _Stored, VERSION)["proxies"]
    except Newer:
        return None
    except (OSError, Damaged):
        return {}
