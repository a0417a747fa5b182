"""The file in which nodes' names are remembered."""

import shutil
from pathlib import Path

import pytest

from proxydeck.connect.node_names import NodeNames
from proxydeck.model.address import Address
from proxydeck.storage import state_folder

PROXY, NODE = Address("proxy1", 6032), Address("10.0.0.11", 3306)


@pytest.fixture
def path():
    state_folder().mkdir(parents=True)
    return state_folder() / "node-names.json"


def test_version_1_opens_and_a_name_belongs_to_its_proxy(path):
    shutil.copy(Path(__file__).parents[1] / "samples" / "node-names-v1.json", path)
    other = Address("staging", 6032)
    assert NodeNames(other).recall(NODE) is None
    NodeNames(other).remember(NODE, "test1")
    assert [NodeNames(proxy).recall(NODE) for proxy in (PROXY, other)] == ["db1", "test1"]


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b'{"version": 1, "proxies": {"proxy1:6032": 5}}'])
def test_a_damaged_file_is_replaced(path, content):
    path.write_bytes(content)
    NodeNames(PROXY).remember(NODE, "db1")
    assert NodeNames(PROXY).recall(NODE) == "db1"


def test_a_later_releases_file_is_left_alone(path):
    path.write_text('{"version": 2}')
    NodeNames(PROXY).remember(NODE, "db1")
    assert path.read_text() == '{"version": 2}'
