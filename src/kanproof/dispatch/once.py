"""All of a dispatcher's duties, once and on one thread, for a caller that does not stay."""

from kanproof.board.context import Board
from kanproof.dispatch import startup
from kanproof.dispatch.dispatcher import Dispatcher
from kanproof.dispatch.integration import Integrator
from kanproof.dispatch.passes import Pass
from kanproof.dispatch.post import Post


def one_pass(board: Board, dispatcher: Dispatcher) -> Pass:
    """Landing comes before starting, so that the children it releases start in the same pass."""
    warnings: list[str] = []
    recovered = startup.catch_up(board, warnings.append)
    done, integrator = dispatcher.tidy(), Integrator(board)
    done.warnings += warnings
    with Post(board, done.warnings.append) as post:
        done.landing_moved = recovered + integrator.tick()
        done.warnings += [str(integrator.failure)] if integrator.failure else []
        dispatcher.start_runs(done)
        done.note_skipped(board)
        post.count(done)
    return done
