"""A command about a node that the doctor suggests is one that the guards let through."""

import re

from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.undrain import Undrain
from tests.actions.conftest import Desk
from tests.doctor.test_checks import CASES

VERBS = {"drain": Drain, "undrain": Undrain, "promote": Promote}
SUGGESTED = re.compile(rf"`proxydeck ({'|'.join(VERBS)}) (\S+:\d+)(?: --cluster (\d+))?`")


async def test_every_suggested_command_would_run(tmp_path):
    refused, tried = [], 0
    for case in CASES:
        world = case.world()
        # Advice for later is not tried.
        fixes = (finding.fix.partition("Once it is back")[0] for finding in (await world.report()).findings)
        for verb, node, cluster in {command for fix in fixes for command in SUGGESTED.findall(fix)}:
            tried += 1
            desk = Desk(world.clock, tmp_path, world.sim)
            if guards := await desk.guards(VERBS[verb](node), cluster=cluster or None):
                refused.append((str(case), verb, node, guards))
    assert not refused, refused
    assert tried > 10
