"""The login paths that mysql_config_editor stores in .mylogin.cnf."""

from pathlib import Path

from proxydeck.errors import InputError
from proxydeck.settings.files import Remarks, read_bytes
from proxydeck.settings.option_file import parse
from proxydeck.settings.option_groups import read_groups, with_client
from proxydeck.settings.parsing import Source, suggest

# Four unused bytes and the key. Then each line: its length in four bytes, and its text under AES-128-ECB.
KEY = slice(4, 24)
BLOCK = 16


def read_login_path(path: Path, name: str, remarks: Remarks) -> list[Source]:
    try:
        text = _decrypt(read_bytes(path))
    except ValueError:
        raise InputError(f"{path} is damaged or is not a login file. Make it again with mysql_config_editor.") from None
    entries = list(parse(text, path, comments=False))
    names = {entry.group for entry in entries}
    group = name.strip().lower()
    if group not in names:
        hint = suggest(group, names) if names else "Add it with mysql_config_editor."
        raise InputError(f"{path} has no login path {name!r}. {hint}")
    return with_client([read_groups(entries, [group], remarks)], entries, remarks)


def _decrypt(data: bytes) -> str:
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.padding import PKCS7

    key = bytearray(BLOCK)
    for index, byte in enumerate(data[KEY]):
        key[index % BLOCK] ^= byte
    cipher = Cipher(algorithms.AES(bytes(key)), modes.ECB())
    text, position = b"", KEY.stop
    while position < len(data):
        start = position + 4
        position = start + int.from_bytes(data[position:start], "little")
        decryptor, unpadder = cipher.decryptor(), PKCS7(BLOCK * 8).unpadder()
        text += unpadder.update(decryptor.update(data[start:position]) + decryptor.finalize()) + unpadder.finalize()
    if position != len(data):
        raise ValueError("cut short")
    return text.decode("utf-8", "surrogateescape")
