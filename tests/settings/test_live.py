"""Logins from files, against servers."""

import json

from tests.lab import ADMIN, DBA, run


def test_status_with_the_credentials_already_in_my_cnf(lab, my_cnf):
    my_cnf.write_text(
        f"[client]\nuser={DBA.user}\npassword='{DBA.password}'\n"
        f"[proxysql]\nhost={lab.proxy.host}\nport={lab.proxy.port}\nuser={ADMIN.user}\npassword='{ADMIN.password}'\n",
        encoding="utf-16",
    )
    done = run("status", "--format", "json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["clusters"][0]["writers"] == lab.writers()
    assert run("status", "-pwrong").returncode == 4


def test_read_only_profile_guards_its_proxy_when_reached_by_address(lab, config):
    config.write_text(f'[profiles.prod]\nproxies = ["{lab.proxy}"]\nread_only = true\n')
    before = lab.writers()
    done = lab.run("promote", str(lab.nodes[1]), "--yes")
    assert done.returncode == 3, done.stderr
    assert "read-only" in done.stdout + done.stderr
    assert lab.writers() == before
