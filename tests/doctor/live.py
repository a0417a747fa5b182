"""The doctor pointed at the lab, in process."""

import asyncio

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.records.journal import Journal
from proxydeck.connect.live import open_network
from proxydeck.doctor.fix import Fix
from proxydeck.health.examine import report
from proxydeck.observe.observer import Observer
from proxydeck.observe.traffic import read_traffic
from tests.lab import config, wait_until


class Doctor:
    def __init__(self, lab):
        self.lab = lab
        self.findings = []
        self._loop = asyncio.new_event_loop()
        self._run = self._loop.run_until_complete
        self._observer = None

    def close(self):
        if self._observer:
            self._observer.network.close()
        self._loop.close()

    def codes(self):
        self._observer = self._observer or Observer(self._run(open_network(self.lab.settings)))
        self._run(self._observer.read())
        self.findings = report(self._run(read_traffic(self._observer))).findings
        return {finding.code for finding in self.findings}

    def finds(self, *codes, but_not=()):
        """Wait until all of `codes` fire at once, and none of the others."""
        self._until(lambda now: now.issuperset(codes) and now.isdisjoint(but_not), f"{codes} without {but_not}")

    def is_content(self):
        """On a busy machine a check can time out, which is rightly a warning until the next one passes."""
        self._until(lambda _: all(finding.severity == "info" for finding in self.findings), "no warning")

    def _until(self, condition, expected):
        try:
            wait_until(lambda: condition(self.codes()), 30)
        except AssertionError:
            found = "\n".join(f"{finding.code}: {finding.message}" for finding in self.findings)
            raise AssertionError(f"Expected {expected}, and found:\n{found}") from None

    def about(self, code):
        return {str(finding.node) for finding in self.findings if finding.code == code}

    def fix(self, code):
        self.finds(code)
        executor = Executor(self._observer.network, Journal())
        outcome = self._run(executor.apply(self._run(executor.propose(Fix(code), Options())), lambda line: None))
        assert outcome.exit == 0 and outcome.changed, outcome.message
        assert code not in self.codes()

    def load(self, *statements, save=True, **variables):
        values = config.set_variables({f"mysql-{name}": value for name, value in variables.items()})
        copies = [sql for sql in config.load_and_save(config.MODULES) if save or sql.startswith("LOAD")]
        self.lab.sql(*statements, *values, *copies)

    def drop(self, node):
        """A check that is under way during the LOAD brings the removed row back, so this loads until it is gone."""

        def gone():
            self.load(f"DELETE FROM mysql_servers WHERE hostname = '{node.host}' AND port = {node.port}")
            self.codes()
            return all(address != str(node) for _, address, _, _ in self.lab.proxy.layout())

        wait_until(gone)
