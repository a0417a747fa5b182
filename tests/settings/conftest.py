import pytest

from proxydeck.settings import percona


@pytest.fixture(autouse=True)
def system_file(tmp_path, monkeypatch):
    """Stands in for /etc/proxysql-admin.cnf. It does not exist until a test writes it."""
    path = tmp_path / "proxysql-admin.cnf"
    monkeypatch.setattr(percona, "SYSTEM_FILE", path)
    return path


@pytest.fixture
def my_cnf(home):
    return home / ".my.cnf"


@pytest.fixture
def config(home):
    path = home / ".config/proxydeck/config.toml"
    path.parent.mkdir(parents=True)
    return path
