"""Random series of actions and trials, on a proxy where somebody has loaded edits of every kind and saved none."""

import random

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.rule_order import Place
from proxydeck.actions.verbs.add import Add
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.rule import AddRule, MoveRule, RemoveRule, SetRule
from proxydeck.actions.verbs.set import Set, SetOnServer
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.actions.verbs.user import AddUser, RemoveUser, SetUser
from proxydeck.errors import InputError, Refused
from tests.actions.test_lasting import by_hand, layer

# No verb here writes these digits, so wherever disk has them, they have come from these edits.
THEIRS = "737"
UNSAVED = (
    "UPDATE mysql_servers SET weight = 737, max_latency_ms = 737 WHERE hostname = 'db3'",
    "UPDATE mysql_servers SET comment = 'ticket 737'",
    "UPDATE mysql_galera_hostgroups SET comment = 'cluster 737'",
    "UPDATE mysql_users SET max_connections = 737",
    "INSERT INTO mysql_users (username, password, default_hostgroup, comment) VALUES ('bob', 'pw', 100, '737')",
    "UPDATE mysql_query_rules SET comment = '737'",
    "INSERT INTO mysql_query_rules (rule_id, active, match_digest, timeout) VALUES (3, 1, '^DO', 737)",
    "SET mysql-max_connections = 7370",
    *(f"LOAD MYSQL {module} TO RUNTIME" for module in ("SERVERS", "USERS", "QUERY RULES", "VARIABLES")),
)
RULE = {"match_digest": "^SHOW", "timeout": "5000"}
SERIES = {
    "servers": [
        *(verb(node) for verb in (Promote, Drain, Undrain) for node in ("db1", "db3")),
        *(Reweight("db3", 5), Reweight("db2", 2000), Remove("db3"), Add("db3:3306")),
        *(SetOnServer("db3", {"max_connections": "50"}), Set("max_transactions_behind", "50")),
    ],
    "users": [
        *(AddUser("shop", "pw"), RemoveUser("shop"), RemoveUser("bob"), SetUser("shop", password="new")),
        *(SetUser(name, {"default_schema": "s"}) for name in ("app", "bob", "shop")),
        *(Set("mysql-max_connections", "77"), Set("mysql-wait_timeout", "99000")),
    ],
    "rules": [
        *(AddRule(RULE), AddRule(RULE, Place(after=1)), MoveRule(2, Place(40)), MoveRule(3, Place(50))),
        *(verb for id_ in (2, 3) for verb in (SetRule(id_, {"retries": "1"}), RemoveRule(id_))),
    ],
}
ALLOWED = ("app-login", "user-in-use", "last-reader")


async def result_of(desk, intent, **options):
    try:
        return await desk.act(intent, *ALLOWED, **options)
    except (InputError, Refused):
        return None


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("subject", SERIES)
async def test_nobodys_unsaved_edit_reaches_disk_and_what_is_called_saved_outlasts_a_restart(desk, subject, seed):
    chance, done = random.Random(seed), []
    await by_hand(desk, *UNSAVED)
    for is_last in (False, False, False, True):
        intent = chance.choice([*SERIES[subject], *done[-2:], *[Undo()] * 2 * (not is_last)])
        outcome = await result_of(desk, intent, trial=not is_last and chance.random() < 0.4)
        done.append(intent)
        assert THEIRS not in str(layer(desk, "disk.")), done
    marked = "SELECT hostname FROM disk.mysql_servers WHERE (weight = 0) <> (comment LIKE '%[proxydeck:drained%')"
    assert desk.sim.sql(marked) == []
    if outcome and outcome.exit == 0 and outcome.saved is not False and not isinstance(intent, Undo):
        desk.sim.admin.restart()
        await desk.settle()
        again = await result_of(desk, intent)
        assert again is None or again.status is Status.UNCHANGED, again.message
