"""The step that waits for a scheduler script to act on a change."""

from dataclasses import dataclass

from proxydeck.actions.planning.plan import Step
from proxydeck.model.address import Address
from proxydeck.model.config import Script


@dataclass(frozen=True)
class AwaitScript(Step):
    script: Script
    cluster: int
    node: Address
    # Whether the script is to bring the node into service, or take it out.
    serving: bool

    @property
    def title(self) -> str:
        done = f"brought {self.node} back" if self.serving else f"taken {self.node} out"
        return f"Wait until {self.script.name} has {done}"

    @property
    def resumes(self) -> bool:
        return True
