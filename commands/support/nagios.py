"""The one line and the exit code of a Nagios plugin."""

from enum import IntEnum

from proxydeck.commands.support.output import out


class PluginState(IntEnum):
    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


def print_state(state: PluginState, text: str, performance_data: str = "") -> PluginState:
    # Nagios takes all that follows the first bar as performance data.
    line = f"PROXYDECK {state.name} - {text.replace('|', '/')}"
    out(f"{line} | {performance_data}" if performance_data else line)
    return state
