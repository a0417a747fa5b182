"""Reads all that one proxy knows of actions, in one statement: the claim, the open entries and the shared history."""

from proxydeck.actions.execution import claim, proxy_journal, shared_history
from proxydeck.actions.planning.journal_entry import Claim, Entry
from proxydeck.connect.link import Link
from proxydeck.errors import DeckError, StatementError
from proxydeck.model.frame import Row
from proxydeck.model.quoting import literal

# The names of those of our tables that exist. A statement that names a missing table would fail as a whole.
_EXISTING = (
    f"SELECT name, NULL, NULL FROM sqlite_master WHERE name IN ('{claim.TABLE}', '{proxy_journal.TABLE}') "
    f"UNION ALL SELECT name, NULL, NULL FROM disk.sqlite_master WHERE name = '{shared_history.NAME}'"
)


class ActionReader:
    """Remembers which tables the proxy has and how its history stood, so that a repeated reading is cheap."""

    def __init__(self, limit: int) -> None:
        self.claim: Claim | None = None
        self.parts: list[proxy_journal.Part] = []
        # The latest records of the shared history, newest first. They are kept while the proxy does not answer.
        self.records: list[Entry] = []
        # The number of records that are damaged or of a newer format.
        self.skipped = 0
        # Why the last reading did not get the shared history, or None if it did.
        self.problem: DeckError | None = None
        self._limit = limit
        self._tables: frozenset[str] = frozenset()
        self._fingerprint = ""

    async def read(self, link: Link) -> None:
        """Read the proxy. An error is not raised, but kept in `problem`."""
        try:
            await self._read_together(link)
            self.problem = None
        except DeckError as error:
            self.problem, self.claim, self.parts = error, None, []
            if isinstance(error, StatementError) and not shared_history.is_hidden_from_login(error):
                await self._read_without_history(link)

    async def _read_together(self, link: Link) -> None:
        try:
            existing = await self._ask(link)
        except StatementError:
            if not self._tables:
                raise
            # A restart has dropped the tables in memory.
            self._tables = frozenset()
            existing = await self._ask(link)
        if existing != self._tables:
            self._tables = existing
            await self._ask(link)

    async def _read_without_history(self, link: Link) -> None:
        """A history that cannot be read must not hide an unfinished action."""
        try:
            self.claim, self.parts = await claim.read(link), await proxy_journal.read(link)
        except DeckError as error:
            self.problem = error

    async def _ask(self, link: Link) -> frozenset[str]:
        """Read the tables that are known to exist, and return the names of those that exist now."""
        selects = {"table": _EXISTING}
        if claim.TABLE in self._tables:
            selects["claim"] = claim.SELECT
        if proxy_journal.TABLE in self._tables:
            selects["part"] = proxy_journal.SELECT
        if shared_history.NAME in self._tables:
            has_changed = f"{shared_history.FINGERPRINT} != {literal(self._fingerprint)}"
            selects["fingerprint"] = f"SELECT {shared_history.FINGERPRINT}, NULL, NULL"
            selects["record"] = f"SELECT * FROM ({shared_history.select_latest(self._limit)}) WHERE {has_changed}"
        answer = await link.query(" UNION ALL ".join(f"SELECT '{k}', * FROM ({sql})" for k, sql in selects.items()))

        def rows(kind: str) -> list[Row]:
            return [row[1:] for row in answer.rows if row[0] == kind]

        self.claim, self.parts = claim.decode(rows("claim")), proxy_journal.decode(rows("part"))
        fingerprint = next((row[0] or "" for row in rows("fingerprint")), "")
        if fingerprint != self._fingerprint:
            self._fingerprint = fingerprint
            self.records, self.skipped = shared_history.decode(rows("record"))
        return frozenset(row[0] or "" for row in rows("table"))
