"""Which events make one incident."""

from proxydeck.model.address import Address
from proxydeck.model.events import Event
from proxydeck.observe.incidents import incidents

DB1 = Address("db1", 3306)


def told(*events):
    return [[step.what for step in incident.conclusions] for incident in incidents(events)]


def test_a_failover_is_one_incident_and_the_return_is_another():
    assert told(
        Event(0, "node", "stopped", cluster=1, node=DB1, bad=True),
        Event(5, "check", "failed", cluster=1, node=DB1, bad=True),
        Event(6, "check", "elsewhere", cluster=2, node=DB1, bad=True),
        Event(15, "move", "offline", cluster=1, node=DB1, bad=True),
        Event(15, "writer", "db1 -> none", cluster=1, writers=((DB1,), ())),
        Event(17, "writer", "none -> db2", cluster=1, writers=((), (Address("db2", 3306),))),
        Event(300, "move", "standby", cluster=1, node=DB1),
        Event(301, "check", "Synced", cluster=1, node=DB1),
    ) == [["writer db1:3306 -> db2:3306"], ["elsewhere"], ["standby"]]


def test_a_stall_is_one_incident_however_long_it_lasts():
    events = [
        Event(0, "service", "STALLED", cluster=1, bad=True),
        Event(900, "service", "no longer STALLED", cluster=1),
        Event(2000, "service", "FAILING", cluster=1, bad=True),
    ]
    assert told(*events) == [["STALLED"], ["FAILING"]]
    assert [incident.has_open_symptom for incident in incidents(events)] == [False, True]


def test_new_trouble_after_a_recovery_is_another_incident_and_the_longest_symptom_names_each():
    assert told(
        Event(0, "service", "STALLED", cluster=1, bad=True),
        Event(3, "service", "NO QUORUM", cluster=1, bad=True),
        Event(83, "service", "STALLED", cluster=1, bad=True),
        Event(85, "service", "no longer STALLED", cluster=1),
        Event(95, "service", "FAILING", cluster=1, bad=True),
    ) == [["NO QUORUM"], ["FAILING"]]


def test_a_writer_is_not_called_usable_because_its_shun_has_ended():
    shunned = Event(0, "writer", "db1 -> none", cluster=1, bad=True, writers=((DB1,), ()))
    retried = Event(2, "writer", "none -> db1", cluster=1, writers=((), (DB1,)), is_retry=True)
    usable = Event(4, "writer", "db1 is usable", cluster=1, gap=4, writers=((DB1,), (DB1,)))
    assert told(shunned, retried) == [["writer db1:3306 is being tried again"]]
    assert told(shunned, retried, usable) == [["writer db1:3306 is usable again"]]


def test_the_node_that_moved_comes_before_its_donor_and_earlier_steps_do_not_give_the_time():
    [incident] = incidents(
        [
            Event(0, "check", "answers", cluster=1, node=DB1),
            Event(2, "node", "Donor -> Synced", cluster=1, node=Address("db3", 3306)),
            Event(4, "move", "standby", cluster=1, node=DB1),
        ]
    )
    assert [step.what for step in incident.conclusions] == ["standby", "Donor -> Synced"]
    assert (incident.steps[0].at, incident.moment) == (0, 2)
