"""What the operator asks of a rolling restart."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from proxydeck.actions.planning.plan import Options


@dataclass(frozen=True)
class RestartRequest:
    # The command may contain a password, so it is never shown or stored.
    command: str = field(repr=False)
    environment: Mapping[str, str] = field(repr=False)
    # No node means every node of the cluster.
    nodes: tuple[str, ...] = ()
    options: Options = field(default_factory=Options)
    failback: bool = False
    # Restart the nodes that an unfinished run has already restarted, too.
    start_over: bool = False
    # The seconds that the command may take, that the node may go on running after it, and that it may take to return.
    command_timeout: float = 1800
    stop_timeout: float = 60
    sync_timeout: float = 1800
