"""Reading settings files, and the notes and warnings about them that `proxydeck config` shows."""

import json
import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path

from proxydeck.errors import InputError

CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"


@dataclass
class Remarks:
    """For `proxydeck config`: notes say why something was not used, and warnings ask for a fix."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def check_password_file(self, path: Path) -> None:
        mode = path.stat().st_mode
        if stat.S_ISREG(mode) and mode & stat.S_IROTH:
            self.warn(f"{path} holds a password and every user can read it. Run: chmod 600 {path}")
        elif stat.S_ISREG(mode) and mode & stat.S_IRGRP:
            self.warn(f"{path} holds a password and its group can read it. Unless that is meant, run: chmod 600 {path}")


def read_bytes(path: Path, largest_mb: int = 1) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read((largest_mb << 20) + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > largest_mb << 20:
        raise InputError(f"{path} is over {largest_mb} MB, too large for a settings file. Check the path.")
    return data


def read_text(path: Path, largest_mb: int = 1) -> str:
    """The file's text, with LF line ends.

    Bytes that are not UTF-8 become surrogates, which are harmless in a comment and refused in a value.
    """
    data = read_bytes(path, largest_mb)
    try:
        # The standard library's detection covers UTF-8, UTF-16 and UTF-32, with a byte order mark or without.
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not a text file, or is cut short. Check the path, and save the file as UTF-8.")
    # Files that were joined with cat have a byte order mark at the start of each part.
    text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    return re.sub("\n\ufeff+", "\n", text).lstrip("\ufeff")


def is_readable(path: Path, remarks: Remarks) -> bool:
    """Whether a default file exists and can be read. Nobody named it, so an unreadable one is only noted."""
    if not os.path.isfile(path):
        return False
    if not os.access(path, os.R_OK):
        remarks.notes.append(f"{path} is not used: this user may not read it.")
        return False
    return True
