"""Which parts of a scheduler job's arguments are known to hold no secret.

A script can take a password in any form, even as a bare word, so everything that is not listed here counts as one.
"""

import re

from proxydeck.model.frame import Record

COLUMNS = ("arg1", "arg2", "arg3", "arg4", "arg5")

_HOSTGROUP = r"-1|[0-9]{1,9}"
_PATH = r"[\w./-]+"
_NODE = r"[\w.-]+:[0-9]{1,5}"
_WORD = re.compile(
    "|".join(
        (
            # The options of Percona's proxysql_galera_checker and proxysql_node_monitor, and of pxc_scheduler_handler.
            rf"--(write-hg|read-hg|writer-count)=({_HOSTGROUP})",
            r"--mode=(singlewrite|loadbal)",
            r"--(writer-is-reader|use-slave-as-writer)=(always|never|ondemand|yes|no)",
            rf"--priority={_NODE}(,{_NODE})*",
            rf"--(config-file|configfile|configpath|log|node-monitor-log)={_PATH}",
            r"--debug",
            # A script that a shell or an interpreter is told to run, or its settings or log.
            rf"/{_PATH}(\.(sh|py|pl|cnf|conf|toml|log)|/pxc_scheduler_handler|_galera_checker|_node_monitor)",
        )
    ),
    re.ASCII,
)
_GALERA_SCRIPT = re.compile(r"galera|pxc|percona", re.IGNORECASE)
# ProxySQL's own checker takes two hostgroups, the number of writers, whether they read too, and its log.
_CHECKER_ARGUMENTS = (_HOSTGROUP, _HOSTGROUP, r"[0-9]{1,3}", r"[01]", f"/{_PATH}")


def is_harmless_word(word: str) -> bool:
    return _WORD.fullmatch(word) is not None


def harmless_columns(job: Record) -> tuple[str, ...]:
    """The first arguments of a Galera script, as far as they are those that ProxySQL's own checker takes."""
    if not _GALERA_SCRIPT.search(f"{job.get('filename')} {job.get('comment')}"):
        return ()
    fits = [re.fullmatch(form, job.get(name) or "") for name, form in zip(COLUMNS, _CHECKER_ARGUMENTS, strict=True)]
    return COLUMNS[: [*fits, None].index(None)]
