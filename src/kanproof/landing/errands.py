"""A trial on another machine. The commit goes through the board, and what was seen comes back.

Results never pass through the board on the way, so nobody who can only write there can forge one.
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.travel import freight, homes, labels, mirroring, supply
from kanproof.judge.rulebook import Rulebook
from kanproof.judge.trees import tree_of
from kanproof.landing.observations import Observation
from kanproof.landing.trials import Interrupted, Rig, observe_commit
from kanproof.model.actors import Actor
from kanproof.model.errors import KanproofError, Refused, StorageError
from kanproof.model.evidence import Check
from kanproof.model.settings import Config, Landing
from kanproof.model.text import one_line
from kanproof.repo import packs
from kanproof.repo.files import remove_path
from kanproof.repo.git import Git
from kanproof.store.parcels import Parcel
from kanproof.system.locks import Lock
from kanproof.system.logs import read_log
from kanproof.system.machines import own_places
from kanproof.system.places import Places
from kanproof.worker.orders import Orders

TRIED_AGAIN = "Its checks could not run on the cluster, and are tried again."


class Errand(Struct, frozen=True, kw_only=True):
    """It holds the board's password, so it goes inside a call, and never into a log."""

    places: Places
    config: Config
    landing: Landing
    parcel: Parcel
    commit: str
    base: str  # the commit whose files say what the checks run
    checks: tuple[Check, ...]
    lenient: bool
    watched: tuple[str, ...]
    hidden: tuple[Path, ...]


class Tidings(Struct, frozen=True, kw_only=True):
    seen: list[Observation] = []
    logs: dict[str, bytes] = {}
    trouble: str | None = None  # why the checks could not be run at all
    cut_short: bool = False  # they began, and were killed

    @staticmethod
    def of_error(error: Exception) -> "Tidings":
        return Tidings(trouble=str(error), cut_short=isinstance(error, ChildProcessError))


# Has `carry_out` called on some machine. It gives None once it is cancelled, and raises if lost.
Courier = Callable[[Board, Errand, Callable[[], bool]], Tidings | None]


def observe(
    lander: Board, courier: Courier, rig: Rig, commit: str, checks: Sequence[Check], lenient: bool
) -> list[Observation]:
    """As `observe_commit`, from any thread."""
    assert rig.base is not None
    with lander.another() as board:
        parcel = _send(board, rig.landing.repo, [commit, rig.base])
        errand = Errand(
            places=board.places,
            config=Orders.settings(board),
            landing=rig.landing,
            parcel=parcel,
            commit=commit,
            base=rig.base,
            checks=tuple(checks),
            lenient=lenient,
            watched=rig.watched_files(),
            hidden=rig.hidden,
        )
        try:
            tidings = courier(board, errand, rig.cancelled)
        except (KanproofError, ChildProcessError) as error:
            tidings = Tidings.of_error(error)
        finally:
            with suppress(StorageError):  # then `gc` finds it
                freight.discard(board, [parcel])
    return _take_in(rig, tidings)


def carry_out(errand: Errand) -> Tidings:
    """On the other machine. Cancelling ends this process, and with it the checks."""
    places = own_places(errand.places)
    try:
        with Board(places, errand.config, Actor("checks", "system"), patient=True) as board:
            repo = _receive(board, errand)
        with _own_folder(places) as folder:
            rig = Rig(
                landing=replace(errand.landing, repo=str(repo)),
                config=errand.config,
                places=places,
                bench=folder,
                logs=folder / "logs",
                cancelled=lambda: False,
                book=Rulebook(tree_of(Git(repo), errand.base), []),
                watched=errand.watched,
                hidden=errand.hidden,
            )
            seen = observe_commit(rig, errand.commit, errand.checks, lenient=errand.lenient)
            return Tidings(seen=seen, logs={log.name: read_log(log) for log in rig.logs.glob("*")})
    except (KanproofError, OSError) as error:
        return Tidings.of_error(error)


def _send(board: Board, repo: str, commits: list[str]) -> Parcel:
    supply.refresh(board, repo)
    if trouble := homes.of(board, repo).trouble:
        raise Refused(f"Its checks could not run on the cluster. {trouble}")
    known = {tip for _, label in labels.histories(board, repo, "") for tip in label.tips}
    fill = partial(packs.write, Git(Path(repo)), tips=commits, known=known)
    return freight.send(board, "trial", repo, labels.History("", commits), fill)


def _receive(board: Board, errand: Errand) -> Path:
    repo = errand.landing.repo
    if not homes.elsewhere(board, repo):
        return Path(repo)
    if (mirror := mirroring.receive(board, repo)) is None:
        raise Refused(f"{repo} has not been sent.")
    mirroring.link_originals(board, repo)
    with freight.opened(board, errand.parcel) as file:
        packs.read(Git(mirror), file, strict=False)
    return mirror


def _take_in(rig: Rig, tidings: Tidings | None) -> list[Observation]:
    if tidings is None:
        raise Interrupted
    if tidings.trouble:
        kind = ChildProcessError if tidings.cut_short else Refused
        raise kind(f"{TRIED_AGAIN} {one_line(tidings.trouble)}")
    rig.logs.mkdir(parents=True, exist_ok=True)
    for name, content in tidings.logs.items():
        log = rig.logs / Path(name).name
        log.touch(0o600)
        log.write_bytes(content)
    return tidings.seen


@contextmanager
def _own_folder(places: Places) -> Iterator[Path]:
    """Those of trials that were cancelled go first."""
    for folder in places.checkouts.glob("trial-*"):
        if lock := Lock.try_acquire(places.locks / folder.name):
            _clear(places, folder, lock)
    folder = places.checkouts / f"trial-{secrets.token_hex(6)}"
    lock = Lock.acquire(places.locks / folder.name)
    try:
        yield folder
    finally:
        _clear(places, folder, lock)


def _clear(places: Places, folder: Path, lock: Lock) -> None:
    with lock, suppress(OSError):  # the next trial tries again
        remove_path(folder)
        (places.locks / folder.name).unlink()
