"""Percona's proxysql-admin.cnf: a shell script of assignments, which is parsed and never run."""

import re
from pathlib import Path

from proxydeck.errors import InputError
from proxydeck.settings.files import CURLY_QUOTES, Remarks
from proxydeck.settings.parsing import Source

SYSTEM_FILE = Path("/etc/proxysql-admin.cnf")
VARIABLES = {
    "PROXYSQL_HOSTNAME": "host",
    "PROXYSQL_PORT": "port",
    "PROXYSQL_USERNAME": "user",
    "PROXYSQL_PASSWORD": "password",
    "CLUSTER_USERNAME": "node_user",
    "CLUSTER_PASSWORD": "node_password",
}
# CLUSTER_USERNAME and CLUSTER_PASSWORD as Percona ships them. No node has this account by default.
PLACEHOLDER = ("admin", "admin")
ASSIGNMENT = re.compile(r"(?:(?:export|readonly|declare(?:\s+-\w+)*)\s+)?(\w+)\s*=(?:\s+(?=[^\s#]))?", re.IGNORECASE)
MENTION = re.compile(rf"\b({'|'.join(VARIABLES)})\+?=", re.IGNORECASE)
# The parts of a word that need no expansion: in single quotes, in double quotes, escaped, and plain.
PART = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\$`]|\$(?=["\s]))*)"|\\(.)|([^\s'"\\$`;&|<>()]+|\$$)""")
LINE_END = re.compile(r"\s*(?:;\s*)?|(?:\s*;\s*|\s+)#.*")


def is_percona(text: str) -> bool:
    lines = [line.strip() for line in text.split("\n")]
    names = {match[1].upper() for match in map(ASSIGNMENT.match, lines) if match}
    return not names.isdisjoint(VARIABLES) and not any(re.match(r"\[\s*[\w-]+\s*\]", line) for line in lines)


def read_percona(text: str, path: Path, remarks: Remarks) -> Source:
    source, depth = Source(), 0
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        where = f"{path}:{number}"
        if line.startswith("#"):
            continue
        match = ASSIGNMENT.match(line)
        name = match[1].upper() if match else ""
        if name.endswith("_PASSWORD"):
            remarks.check_password_file(path)
        if match and name in VARIABLES and not depth:
            if value := _word(line[match.end() :], where):
                source.put(VARIABLES[name], value, where)
            else:
                source.pop(VARIABLES[name], None)
        elif mention := MENTION.search(line):
            raise _needs_shell(where, mention[1])
        elif name == "LOGIN_FILE" or re.match(r"(source|\.)\s", line):
            remarks.warn(f"{where}: the file named here is not read. Give its logins another way.")
        elif not match:
            depth = max(0, depth + _nesting(line))
    if (source.value("node_user"), source.value("node_password")) == PLACEHOLDER:
        remarks.notes.append(
            f"The node login at {source['node_user'].origin} is not used: it is the placeholder that the file comes "
            "with. If the nodes do have that account, give --node-user and --node-password."
        )
        del source["node_user"], source["node_password"]
    return source


def _nesting(line: str) -> int:
    opened = re.findall(r"(?:^|;)\s*(?:if|case|for|while)\s|\{$", line)
    return len(opened) - len(re.findall(r"(?:^|;)\s*(?:(?:fi|esac|done)\b|\})", line))


def _word(text: str, where: str) -> str:
    if text and text[0] in CURLY_QUOTES:
        raise InputError(f"{where}: the value is in curly quotes. Put it in straight ones.")
    value, position = "", 0
    while part := PART.match(text, position):
        single, double, escaped, plain = (found or "" for found in part.groups())
        value += single + re.sub(r'\\([$`"\\])', r"\1", double) + escaped + plain
        position = part.end()
    if not LINE_END.fullmatch(text, position):
        raise _needs_shell(where, "this value")
    return value


def _needs_shell(where: str, what: str) -> InputError:
    return InputError(
        f"{where}: only a shell could work out {what}, and the file is never run. "
        "Write it on a line of its own, outside any condition, as NAME='value'."
    )
