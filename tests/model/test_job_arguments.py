"""A scheduler job's arguments are secrets, except for those that are known to be harmless."""

import pytest

from proxydeck.model.frame import Table
from proxydeck.model.tables.job_arguments import COLUMNS
from proxydeck.model.tables.secrets import hide, mask
from proxydeck.topology.jobs import read_jobs

PERCONA_CHECKER = (
    "--config-file=/etc/proxysql-admin.cnf --writer-is-reader=ondemand --write-hg=10 --read-hg=11 --writer-count=1 "
    "--mode=singlewrite --priority=10.0.0.1:3306,db2:3306  --log=/var/lib/proxysql/c1_proxysql_galera_check.log"
)


def job(filename, *arguments):
    return Table(("filename", *COLUMNS), ((filename, *arguments, *[None] * (5 - len(arguments))),))


@pytest.mark.parametrize("filename", ["/opt/job", "/opt/galera_check.pl"])
@pytest.mark.parametrize(
    "arguments",
    [
        ["--password=@8264"],
        ["u:8264@tcp(h:3306)/"],
        ["--api-key=8264"],
        ["--credentials=u:8264"],
        ["--auth", "u:8264"],
        ["admin", "8264"],
        ["-p8264"],
        ["/8264+Zm9v"],
        ["--write-hg=10 --token 'a 8264' --read-hg=11"],
        ["--log=https://u:8264@host/"],
        ["10", "11", "1", "0", "8264"],
    ],
)
def test_no_form_of_a_password_gets_through(filename, arguments):
    masked = mask("runtime_scheduler", job(filename, *arguments))
    assert "8264" not in hide(str(masked.rows))
    # Layers are still compared by them, and a sandbox that starts from a recording reads the same.
    assert masked.rows != mask("scheduler", job(filename, *(each.replace("8264", "1") for each in arguments))).rows
    assert mask("scheduler", masked).rows == masked.rows


@pytest.mark.parametrize(
    "table",
    [
        job("/usr/share/proxysql/tools/proxysql_galera_checker.sh", "10", "-1", "1", "0", "/var/log/checker"),
        job("/usr/bin/proxysql_galera_checker", PERCONA_CHECKER),
        job("/usr/bin/pxc_scheduler_handler", "--configfile=config.toml", "--configpath=/var/lib/proxysql/"),
        job("/bin/bash", "/opt/galera_check.sh"),
    ],
)
def test_the_known_scripts_are_shown_whole_and_recognised(table):
    assert mask("scheduler", table).rows == table.rows and read_jobs(table)


def test_a_password_among_known_options_hides_only_itself():
    masked = mask("scheduler", job("/usr/bin/proxysql_galera_checker", "--write-hg=10 -p x y --read-hg=11"))
    assert hide(masked.rows[0][1]) == "--write-hg=10 ******** --read-hg=11"
    assert [(each.writer, each.reader) for each in read_jobs(masked)] == [(10, 11)]
