"""Gives each verified card a receipt: first on the board, then as a git note on its commit."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

from kanproof.board import verdicts
from kanproof.board.context import Board
from kanproof.board.leases import LeaderLock
from kanproof.git.command import Git
from kanproof.git.commits import identity
from kanproof.model.cards import Card
from kanproof.model.errors import GitError, StorageError
from kanproof.model.events import EventKind
from kanproof.model.text import one_line
from kanproof.store import events, receipts
from kanproof.store.receipts import StoredReceipt
from kanproof.util.backoff import NonDecreasingClock

REF = "refs/notes/kanproof"
HOW_TO_FETCH = f"`git fetch origin {REF}:{REF}`"

SIGNED: EventKind = "receipt_signed"
_DELAYED: EventKind = "receipt_delayed"

RETRY_SECONDS = 30


def write_note(repo: Path, commit: str, envelope: str) -> None:
    """Write a commit's note. Hold the notes lock: of two writers, git may drop one's note."""
    author = tuple(map("=".join, identity(Git(repo).config()).items()))
    note = ("notes", f"--ref={REF}", "add", "--force", "--file=-", commit)
    Git(repo, author).run(*note, stdin=f"{envelope}\n")


def read_notes(repo: Path, excluding: Container[str] = ()) -> dict[str, bytes]:
    """Return each note, by the commit that it is on."""
    git = Git(repo)
    pairs = [line.split() for line in git.text("notes", f"--ref={REF}", "list").splitlines()]
    pairs = [pair for pair in pairs if pair[1] not in excluding]
    if not pairs:
        return {}
    done = git.attempt("cat-file", "--batch", stdin="".join(f"{blob}\n" for blob, _ in pairs))
    if done.returncode:
        raise git.failure("cat-file", done)
    found, at = {}, 0
    for _, commit in pairs:
        start = done.stdout.index(b"\n", at) + 1
        size = done.stdout[at:start].split()[-1]
        length = -1 if size == b"missing" else int(size)  # a missing blob has no body to skip
        found[commit], at = done.stdout[start : start + length].strip(), start + length + 1
    return found


def store_receipt(board: Board, signed_for: Card, envelope: str) -> None:
    """Store a receipt, unless the card has been reopened, or has got one, meanwhile."""
    with board.write():
        card = board.card(signed_for.id)
        if card.hand_in_id != signed_for.hand_in_id or receipts.of_card(board.db, card):
            return
        assert card.hand_in_id is not None
        receipt = StoredReceipt(
            id=card.hand_in_id,
            card_id=card.id,
            repo=str(card.repo),
            landed=str(card.landed_commit),
            noted=False,
            envelope=envelope,
        )
        receipts.insert(board.db, receipt)
        board.emit(SIGNED, card, commit=card.landed_commit)


class ReceiptSigner:
    """Signs and publishes receipts. Its to-do list is the board, so a crash loses nothing."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._clock = NonDecreasingClock(board.clock)
        self._retry_at: dict[str, float] = {}
        self._git_busy_until = 0.0

    def tick(self) -> None:
        board = self._board
        self._retry_at = {card: end for card, end in self._retry_at.items() if end > self._clock()}
        for card_id in receipts.cards_without(board.db):
            if card_id not in self._retry_at and not board.repos.elsewhere(
                board.card(card_id).repo
            ):
                with self._retry_later_on_error(card_id):
                    self._sign(card_id)
        for receipt in receipts.not_noted(board.db):
            if self._clock() < self._git_busy_until:
                break  # each would wait out the same lock, and hold up the queue
            if receipt.card_id not in self._retry_at and not board.repos.elsewhere(receipt.repo):
                with self._retry_later_on_error(
                    receipt.card_id, "Its receipt is not in git's notes yet. "
                ):
                    publish(board, receipt)

    def _sign(self, card_id: str) -> None:
        from kanproof.receipts.issuing import issue  # slow to import, and most passes sign nothing

        board = self._board
        with board.read():
            card = board.card(card_id)
            envelope = None if verdicts.forgery(board, card) else issue(board, card)
        if envelope:
            store_receipt(board, card, envelope)
        else:
            verdicts.revoke(board, card_id)

    @contextmanager
    def _retry_later_on_error(self, card_id: str, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except Exception as error:  # one card's receipt holds up no other
            self._retry_at[card_id] = self._clock() + RETRY_SECONDS
            if isinstance(error, GitError) and error.details.get("busy"):
                self._git_busy_until = self._retry_at[card_id]
            _log_delay(self._board, card_id, prefix + one_line(str(error) or repr(error)))


def publish(board: Board, receipt: StoredReceipt) -> None:
    with LeaderLock.take(board, "notes", Path(board.paths.home, "locks", "notes")):
        write_note(Path(receipt.repo), receipt.landed, receipt.envelope)
    with board.db.transaction():  # not `write`: this is no reason to wake anyone
        receipts.update(board.db, receipt, noted=True)


def _log_delay(board: Board, card_id: str, reason: str) -> None:
    """Log why a receipt is delayed, unless that reason was the last one logged."""
    delays = events.of_kind(board.db, card_id, _DELAYED)
    if not delays or delays[-1].payload != {"reason": reason}:
        with board.write():
            board.emit(_DELAYED, board.card(card_id), reason=reason)
