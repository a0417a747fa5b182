"""A server's replication channels, and all else that a handover reads from it."""

from collections.abc import Mapping, Sequence

from proxydeck.frozen import frozen
from proxydeck.model.frame import Record
from proxydeck.model.text import number
from proxydeck.topology.replication.dialect import Dialect, Position, Setting
from proxydeck.topology.server import ServerNode

# The settings of a channel, each by the column that shows it. The columns in capitals are the Performance Schema's.
_TEXTS = {
    "Source_SSL_CA_File": "SOURCE_SSL_CA",
    "Source_SSL_CA_Path": "SOURCE_SSL_CAPATH",
    "Source_SSL_Cert": "SOURCE_SSL_CERT",
    "Source_SSL_Key": "SOURCE_SSL_KEY",
    "Source_SSL_Cipher": "SOURCE_SSL_CIPHER",
    "Source_SSL_Crl": "SOURCE_SSL_CRL",
    "Source_SSL_Crlpath": "SOURCE_SSL_CRLPATH",
    "Source_TLS_Version": "SOURCE_TLS_VERSION",
    "Source_public_key_path": "SOURCE_PUBLIC_KEY_PATH",
    "TLS_CIPHERSUITES": "SOURCE_TLS_CIPHERSUITES",
    "COMPRESSION_ALGORITHM": "SOURCE_COMPRESSION_ALGORITHMS",
}
_SWITCHES = {
    "Source_SSL_Allowed": "SOURCE_SSL",
    "Source_SSL_Verify_Server_Cert": "SOURCE_SSL_VERIFY_SERVER_CERT",
    "Get_Source_public_key": "GET_SOURCE_PUBLIC_KEY",
    "REQUIRE_ROW_FORMAT": "REQUIRE_ROW_FORMAT",
}
_NUMBERS = {
    "Connect_Retry": "SOURCE_CONNECT_RETRY",
    "Source_Retry_Count": "SOURCE_RETRY_COUNT",
    "ZSTD_COMPRESSION_LEVEL": "SOURCE_ZSTD_COMPRESSION_LEVEL",
}
# The settings that name a file of the replica, each with the variable that names the server's own file of that kind.
OWN_FILES = {"SOURCE_SSL_CA": "ssl_ca", "SOURCE_SSL_CERT": "ssl_cert", "SOURCE_SSL_KEY": "ssl_key"}


@frozen
class Channel:
    """One row of the replica status, in MySQL's present words."""

    cells: Mapping[str, str]

    @classmethod
    def of(cls, row: Record) -> "Channel":
        named = ((name.replace("Slave", "Replica").replace("Master", "Source"), cell) for name, cell in row.items())
        return cls({name: cell for name, cell in named if cell is not None})

    @property
    def name(self) -> str:
        return self.cells.get("Connection_name") or self.cells.get("Channel_Name", "")

    @property
    def user(self) -> str:
        return self.cells.get("Source_User", "")

    @property
    def source(self) -> str:
        return f"{self.cells.get('Source_Host')}:{self.cells.get('Source_Port')}"

    @property
    def threads(self) -> tuple[str, str]:
        """The states of the thread that receives, and of the one that applies."""
        return self.cells.get("Replica_IO_Running", "No"), self.cells.get("Replica_SQL_Running", "No")

    @property
    def is_running(self) -> bool:
        return self.threads == ("Yes", "Yes")

    @property
    def is_stopped(self) -> bool:
        return self.threads == ("No", "No")

    @property
    def errno(self) -> int:
        """The error's text is never used, because it can quote the login, or a statement with its values."""
        return number(self.cells.get("Last_SQL_Errno")) or number(self.cells.get("Last_IO_Errno"))

    @property
    def filters(self) -> list[str]:
        return [name for name, cell in self.cells.items() if name.startswith("Replicate_") and cell]

    @property
    def uses_gtids(self) -> bool:
        return self.cells.get("Auto_Position") == "1" or self.cells.get("Using_Gtid", "No") != "No"

    @property
    def values(self) -> dict[str, str]:
        """What a frame keeps of it."""
        lag = self.cells.get("Seconds_Behind_Source")
        return {
            "replica_io": self.threads[0],
            "replica_sql": self.threads[1],
            "replica_source": self.source,
            "replica_source_id": str(number(self.cells.get("Source_Server_Id"))),
            "replica_errno": str(self.errno),
            "replica_delay": str(number(self.cells.get("SQL_Delay"))),
            "replica_filtered": "ON" if self.filters else "OFF",
            **({} if lag is None else {"replica_lag": lag}),
        }

    @property
    def reset_by_a_new_source(self) -> dict[str, Setting]:
        """The settings that must be given again with another address. The server keeps all the others."""
        heartbeat = self.cells.get("Replica_heartbeat_period") or self.cells.get("HEARTBEAT_INTERVAL")
        return {"SOURCE_HEARTBEAT_PERIOD": float(heartbeat)} if heartbeat else {}

    @property
    def settings(self) -> dict[str, Setting]:
        """The settings with which another server would replicate in the same way, but for its source and login."""
        cells = self.cells
        return {
            **{name: cells[column] for column, name in _TEXTS.items() if cells.get(column)},
            **{name: int(cells[c].upper() in ("YES", "1")) for c, name in _SWITCHES.items() if c in cells},
            **{name: number(cells[column]) for column, name in _NUMBERS.items() if column in cells},
            **self.reset_by_a_new_source,
        }


@frozen
class ReplicationServer:
    """One server, as a handover needs to know it."""

    state: ServerNode
    dialect: Dialect
    position: Position
    channels: Sequence[Channel]
    # The variables in OWN_FILES.
    files: Mapping[str, str]

    @property
    def channel(self) -> Channel | None:
        return self.channels[0] if self.channels else None
