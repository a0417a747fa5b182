"""A proxy's configuration as a file holds it. docs/export.md describes the format.

Unlike a snapshot this may hold secrets in clear, so no value is part of any repr.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from proxydeck.errors import InputError
from proxydeck.model.frame import Record

FORMAT = 2
# Every empty frozenset is an object of its own, which is too much for 100,000 rows.
NOTHING = frozenset[str]()


@dataclass(frozen=True, slots=True)
class FileRow:
    """A table's row. The variables are one row too, with a cell for each."""

    cells: Record = field(default_factory=dict, repr=False)
    # The names of the secrets that the file does not have.
    left_out: frozenset[str] = NOTHING
    # For a file that was read: FILE:LINE of each cell, and under the name "" that of the row.
    places: Mapping[str, str] = field(default_factory=dict, repr=False)
    # For a file that is to be written: the columns that hold numbers.
    numbers: frozenset[str] = frozenset()

    def mistake(self, name: str, cause: object) -> InputError:
        return InputError(f"{self.places.get(name) or self.places['']}: {cause}")


@dataclass(frozen=True)
class Exported:
    # A table that the file does not mention is not here, which is different from an empty one.
    tables: Mapping[str, Sequence[FileRow]]
    variables: FileRow
    # These are for the reader, and are never applied.
    host_variables: FileRow
    # For a file that was read: FILE:LINE of each table.
    places: Mapping[str, str] = field(default_factory=dict)
