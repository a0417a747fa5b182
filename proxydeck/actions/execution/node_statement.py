"""Sending a node one statement that cannot be taken back."""

from collections.abc import Mapping

from proxydeck.actions.execution.halt import Halt
from proxydeck.actions.execution.run import Run
from proxydeck.connect.link import NodeLink
from proxydeck.errors import LinkError, StatementError
from proxydeck.model.edits import Statement


async def send_once(run: Run, statement: Statement, advice: Mapping[int, str]) -> NodeLink:
    """Returns the link on which to read the effect back. `advice` has a sentence for some of the node's errors."""
    link = run.network.node(statement.server)
    assert link
    await run.all(lambda _, proxy: proxy.ensure_fresh(looked=proxy.last_seen))
    try:
        await link.execute(statement.sql)
    except StatementError as error:
        message = f"{statement.server} refused: {str(error).rstrip('.')}. {advice.get(error.code or 0, '')}"
        raise Halt.stop(message.rstrip()) from None
    except LinkError:
        # The statement may have arrived. Reading back tells.
        pass
    run.commit()
    return link
