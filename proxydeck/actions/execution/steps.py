"""Which function carries out each kind of step. A verb with a step of its own adds it with `@carry_out.register`."""

from functools import singledispatch

from proxydeck.actions.execution import copying, lasting, recovery_steps
from proxydeck.actions.planning.plan import Step
from proxydeck.actions.run import Run
from proxydeck.actions.switch import blockers, fence, freeing, node_variables, scripts, verify


@singledispatch
async def carry_out(step: Step, run: Run) -> None:
    """Carry out one step. Raises Halt if the action cannot go on."""
    raise NotImplementedError(type(step))


# Each is registered for the type of its first parameter.
carry_out.register(freeing.free_sessions)
carry_out.register(fence.load_servers)
carry_out.register(freeing.restore_delays)
carry_out.register(verify.verify)
carry_out.register(lasting.save_own)
carry_out.register(blockers.await_idle)
carry_out.register(freeing.restore_rest)
carry_out.register(scripts.await_script)
carry_out.register(copying.copy_module)
carry_out.register(node_variables.set_on_node)
carry_out.register(recovery_steps.keep_edits)
carry_out.register(recovery_steps.end_pause)
carry_out.register(recovery_steps.restore_rows)
