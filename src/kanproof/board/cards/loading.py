"""Loading a plan, the first time or again: all of its changes reach the board, or none."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from kanproof.board import onto, plan_tasks, transitions
from kanproof.board.card_options import Placer, check_lanes, lane_name
from kanproof.board.cards import closing, creation
from kanproof.board.cards.specs import read_specs
from kanproof.board.context import Board
from kanproof.board.evidence import carried_tests
from kanproof.board.operations import Reply, Request, operation
from kanproof.board.plan_tasks import Known
from kanproof.git.boxes import unticked
from kanproof.model.cards import FINISHED, Card, Draft, PlanEntry
from kanproof.model.errors import Cycle, InvalidInput, KanproofError, NotFound
from kanproof.model.lifecycle import PERSON
from kanproof.model.limits import KIB, TITLE_BYTES
from kanproof.model.plans import Plan, SkippedTask
from kanproof.model.text import clip, did_you_mean, first_few, one_line, require_text
from kanproof.plans.matching import words_of
from kanproof.store import cards, events, evidence, links, memos, plans
from kanproof.store.plans import StoredPlan, StoredTask

_MOST_WARNINGS = 20
_PREAMBLE_BYTES = 16 * KIB
_DEFAULTS = asdict(Draft(title=""))
_ONLY_AT_CREATION = ("parents", "triage", "initial_status", "idempotency_key", "created_by")
_WHAT_IS_ASKED = ("title", "body", "check", "hidden_check")


class Load(Request, kw_only=True):
    """Without a `path`, keys are the board's own, and no card that exists is changed."""

    entries: list[PlanEntry]
    path: str | None = None
    format: str = ""
    title: str | None = None
    preamble: str = ""
    skipped: list[SkippedTask] = []
    dry_run: bool = False


class Change(Struct):
    task_id: str
    title: str
    effect: Literal["updated", "cancelled", "restored"]
    why: str


class Loaded(Reply, kw_only=True):
    created: list[str] = []
    existing: list[str] = []
    ids: dict[str, str] = {}  # by key
    changes: list[Change] = []  # to cards that were on the board
    specs: list[str] = []  # the documents that its workers are given
    warnings: list[str] = []


class _RollBack(Exception):
    pass


@operation("load", PERSON)
def load(board: Board, request: Load) -> Loaded:
    """Add a plan's new tasks, and bring the cards that have not started into step with it."""
    with suppress(_RollBack), board.write() if request.dry_run else nullcontext():
        loader = _Loader(board, request)
        with board.write():
            loader.apply()
        if request.dry_run:
            raise _RollBack
    return loader.reply()


class _Loader:
    def __init__(self, board: Board, request: Load) -> None:
        """Do all that looks at the disk, which must not happen under the write lock."""
        self.board, self.request, self.loaded = board, request, Loaded()
        fields = {name: getattr(request, name) for name in ("format", "title", "preamble")}
        self.plan = Plan(
            path=request.path or "", entries=request.entries, skipped=request.skipped, **fields
        )
        self.placer, self.built = Placer(board), dict[str, Card]()
        for entry in request.entries:
            with _errors_located_at(entry):
                require_text("The key", entry.key, TITLE_BYTES)
                if entry.key in self.built:
                    raise InvalidInput(f"The key '{entry.key}' is used twice.")
                self.built[entry.key] = creation.build(board, entry.draft, self.placer)
        repo = board.config.repo
        self.specs = read_specs(self.plan, repo, self.loaded.warnings) if request.path else {}
        self.tasks: dict[str, StoredTask] = {}  # by card, as they are to be stored
        self.number = 0

    def reply(self) -> Loaded:
        loaded = self.loaded
        if more := loaded.warnings[_MOST_WARNINGS:]:
            loaded.warnings[_MOST_WARNINGS:] = [f"There are {len(more):,} more warnings."]
        lanes = {
            name: None
            for c in self.built.values()
            for name in (c.assignee, c.reviewer, lane_name(c.examiner))
        }
        loaded.warnings += check_lanes(self.board, *lanes)
        created = set(loaded.created)
        loaded.existing = [card_id for card_id in loaded.ids.values() if card_id not in created]
        loaded.specs = list(self.specs)
        return loaded

    def apply(self) -> None:
        board, opened = self.board, len(self.plan.entries)
        if self.request.path:
            number = plan_tasks.number_of(board, self.plan)
            pairing = plan_tasks.pair(board, number, self.plan)
            self.number = _remember_path(board, number, self.plan.path)
        else:
            by_key = [(each, plan_tasks.by_key(board, each.key)) for each in self.plan.entries]
            pairing = plan_tasks.Pairing(by_key, [])
        fresh = self._assign_ids(pairing.found[:opened])
        _refuse_repeats(list(plan_tasks.regrouped(pairing, fresh)))
        parents = {entry.key: self._parent_ids(entry) for entry in self.plan.entries}
        self._insert(fresh, parents)
        kept = [(entry, known) for entry, known in pairing.found[:opened] if known]
        for entry, known in kept:
            self._follow_edits(entry, known)
        if not self.request.path:
            return
        for skipped, (entry, was) in zip(self.plan.skipped, pairing.found[opened:], strict=True):
            if was:
                self._follow_edits(entry, was, is_open=False)
                self._withdraw(was.card, f"its task is {skipped.reason} in the plan")
        for was in pairing.missing:
            if was.task:
                self.tasks[was.card.id] = was.task
                self._withdraw(was.card, "its task has left the plan", is_deleted=True)
            elif was.card.status not in FINISHED and not self._may_be_of_another_plan():
                self._warn(was.card, "matches no task of the plan, and is kept", "cancel")
        self._relink({self.loaded.ids[entry.key]: parents[entry.key] for entry, _ in kept})
        self._store(pairing)

    def _assign_ids(self, found: list[tuple[PlanEntry, Known | None]]) -> list[PlanEntry]:
        """Give every key a card id, and list the entries that have no card yet."""
        db, fresh, taken = self.board.db, [], set[str]()
        by_idempotency_key: dict[str | None, str] = {}
        for entry, known in found:
            card, card_id = self.built[entry.key], known.card.id if known else None
            if not card_id and card.idempotency_key:
                twin = cards.by_idempotency_key(db, card.idempotency_key)
                card_id = twin.id if twin else by_idempotency_key.get(card.idempotency_key)
            if not card_id:
                if card.id in taken:
                    card.id = creation.unused_id(self.board, taken)
                taken.add(card.id)
                by_idempotency_key[card.idempotency_key] = card.id
                fresh.append(entry)
            self.loaded.ids[entry.key] = card_id or card.id
        return fresh

    def _parent_ids(self, entry: PlanEntry) -> list[str]:
        found, ids = [], self.loaded.ids
        with _errors_located_at(entry):
            for name in entry.draft.parents:
                parent_id = ids.get(name) or cards.id_by_key(self.board.db, name)
                # Only a name written as an id is one: a misspelt key must not match a prefix.
                if parent_id is None and name.startswith("t_"):
                    parent_id = self.board.card(name).id
                if parent_id is None:
                    hint = did_you_mean(name, ids)
                    raise NotFound(f"'{name}' is neither a key of this plan nor a card.{hint}")
                found.append(parent_id)
        return list(dict.fromkeys(found))

    def _insert(self, fresh: list[PlanEntry], parents: dict[str, list[str]]) -> None:
        board = self.board
        graph = {self.built[entry.key].id: parents[entry.key] for entry in fresh}
        self._refuse_cycles(graph)
        for entry in fresh:
            card = self.built[entry.key]
            card.key = self._free_key(entry, card)
            waits = any(
                p in graph or links.is_open(board.db, board.card(p)) for p in graph[card.id]
            )
            creation.insert(board, card, graph[card.id], waits=waits)
            self.tasks[card.id] = replace(self._task_of(entry), parents=graph[card.id])
        for child_id, parent_ids in graph.items():
            for parent_id in parent_ids:
                links.add(board.db, parent_id, child_id)
        self.loaded.created = list(graph)

    def _free_key(self, entry: PlanEntry, card: Card) -> str:
        """Keys are unique on the board, and another plan may have this one."""
        path = Path(self.plan.path)
        keys = (entry.key, f"{path.parent.name}/{path.name}:{entry.key}", f"{entry.key} {card.id}")
        return next(k for k in keys if cards.id_by_key(self.board.db, k) in (None, card.id))

    def _task_of(self, entry: PlanEntry) -> StoredTask:
        return StoredTask(
            plan=self.number,
            title=entry.draft.title,
            id=entry.id,
            headings=entry.headings,
            has_box=bool(entry.boxes),
            digests=_digests(entry.draft),
        )

    def _follow_edits(self, entry: PlanEntry, known: Known, *, is_open: bool = True) -> None:
        """Take only what has changed in the file, so that edits made on the board stay."""
        card, now = known.card, self._task_of(entry)
        was = known.task or _as_loaded_before(card, entry.draft, now)
        names = {name for name, _ in was.digests.items() ^ now.digests.items()}
        task = self.tasks[card.id] = replace(
            now, digests=was.digests, parents=was.parents, withdrawn=was.withdrawn
        )
        if is_open and was.withdrawn and card.status == "cancelled" and self.request.path:
            closing.requeue(self.board, card, by_plan=True)
            self._note(card, "restored", "its task is open again")
        task.withdrawn &= card.status == "cancelled"
        edit = self._edit(entry, card, names) if is_open or card.completed_at else {}
        if card.completed_at:
            is_asked = not {*edit}.isdisjoint(("title", "body", "check_command", "hidden_check"))
            task.edit = edit if self.request.path else {}
            if is_asked:
                self._warn(card, f"is done, but {entry.place} has been edited since", "reopen")
            elif is_open and entry.boxes and not self._is_tick_to_come(card):
                fate = "was taken back" if evidence.reverted(self.board.db, card) else "is done"
                self._warn(card, f"{fate}, so {entry.place} is not run again", "reopen")
        elif not is_open:
            return
        elif card.status in FINISHED:
            task.edit = edit
            self._warn(card, f"was {card.status}, so {entry.place} is not run", "reopen")
        elif edit and not (self.request.path and self._is_editable(card)):
            self._warn(card, f"is kept as it is, though {entry.place} differs from it", "edit")
        elif self.request.path:
            task.digests = now.digests
            if card.key != entry.key and not cards.id_by_key(self.board.db, entry.key):
                self.board.change(card, key=entry.key)
            if edit:
                self.board.change(card, **edit)
                self.board.emit("edited", card, fields=list(edit))
                self._note(card, "updated", ", ".join(sorted(names)))

    def _edit(self, entry: PlanEntry, card: Card, names: set[str]) -> dict[str, Any]:
        if not names:
            return {}
        planned = self.built.get(entry.key)
        if planned is None or planned.title != entry.draft.title.strip():  # a skipped task
            draft = Draft(**{name: getattr(entry.draft, name) for name in _WHAT_IS_ASKED})
            try:
                planned = creation.build(
                    self.board, replace(draft, workspace="scratch"), self.placer
                )
            except KanproofError:  # a fault in a task that will not run stops nothing
                return {}
            names = names.intersection(_WHAT_IS_ASKED)
        return creation.differences(card, planned, names)

    def _withdraw(self, card: Card, why: str, *, is_deleted: bool = False) -> None:
        """Cancel a card that the plan no longer asks for, and let its children go on."""
        board = self.board
        reopenings = events.of_kind(board.db, card.id, "reopened")
        is_wanted = reopenings and not (reopenings[-1].payload or {}).get("by_plan")
        if card.status in FINISHED or (is_wanted and not is_deleted):
            return  # a card that a person has reopened still has its tick
        if card.current_run_id or card.hand_in_id:
            self._warn(card, f"is {card.status}, though {why}", "cancel")
            return
        reason = f"It is not run, as {why}."
        transitions.move(
            board, card, "cancel", "cancelled", "cancelled", {"reason": reason}, reason=reason
        )
        self.tasks[card.id].withdrawn = True
        self._note(card, "cancelled", why)
        if (examiner := cards.examiner_of(board.db, card.id)) and examiner.status not in FINISHED:
            self._warn(examiner, f"is for a card that is not run, as {why}", "cancel")

    def _relink(self, planned: dict[str, list[str]]) -> None:
        """Change only the links that the plan made. A finished parent's link carries its result."""
        board, still_open = self.board, set(self.loaded.ids.values())
        withdrawn = [
            change.task_id for change in self.loaded.changes if change.effect == "cancelled"
        ]
        drop = [(each, child) for each in withdrawn for child in links.child_ids(board.db, each)]
        for parent_id, child_id in drop:
            if child_id in self.tasks and parent_id in (own := self.tasks[child_id].parents):
                own.remove(parent_id)
        add = []
        for card_id, parents in planned.items():
            task = self.tasks[card_id]
            if set(parents) != set(task.parents) and _is_unstarted(card := board.card(card_id)):
                gone = [
                    parent.id
                    for parent_id in set(task.parents) - set(parents)
                    if (parent := cards.get(board.db, parent_id)) and parent.completed_at is None
                    if parent_id in still_open
                    or parent_id not in self.tasks
                    or parent.status in FINISHED
                ]
                new = set(parents) - set(task.parents) - set(links.parent_ids(board.db, card_id))
                drop += [(parent_id, card_id) for parent_id in gone]
                add += [(parent_id, card_id) for parent_id in sorted(new)]
                task.parents = parents
                if gone or new:
                    self._note(card, "updated", "what it waits for")
        for parent_id, child_id in drop:
            if links.remove(board.db, parent_id, child_id):
                board.emit("unlinked", board.card(child_id), parent=parent_id, child=child_id)
        for parent_id, child_id in add:
            links.add(board.db, parent_id, child_id)
            board.emit("linked", board.card(child_id), parent=parent_id, child=child_id)
        if add:
            self._refuse_cycles(links.graph(board.db))
        for child_id in dict.fromkeys(child_id for _, child_id in (*drop, *add)):
            transitions.follow_parents(board, board.card(child_id))

    def _refuse_cycles(self, parents: dict[str, list[str]]) -> None:
        try:
            TopologicalSorter(parents).prepare()
        except CycleError as error:
            keys = {card_id: key for key, card_id in self.loaded.ids.items()}
            loop = " -> ".join(keys.get(card_id, card_id) for card_id in error.args[1][:10])
            raise Cycle(f"These cards would wait for each other for ever: {loop}.") from None

    def _store(self, pairing: plan_tasks.Pairing) -> None:
        db, plan = self.board.db, self.plan
        for card_id, task in self.tasks.items():
            plans.TASK.of(card_id).put(db, task)
        in_order = sorted(pairing.found, key=lambda pair: _line_of(pair[0]))
        ids = (known.card.id if known else self.loaded.ids.get(e.key, "") for e, known in in_order)
        stored = StoredPlan(
            title=plan.title,
            preamble=clip(plan.preamble, _PREAMBLE_BYTES),
            card_ids=[card_id for card_id in dict.fromkeys(ids) if card_id in self.tasks],
            deleted=[each.card.id for each in pairing.missing if each.task],
        )
        plans.PLAN.of(self.number).put(db, stored)
        plans.SPECS.of(self.number).put(db, self.specs)

    def _is_tick_to_come(self, card: Card) -> bool:
        is_not_taken = card.base and card.base == onto.branch_for(self.board, card.repo)
        return bool(is_not_taken or carried_tests.unlanded(self.board, card))

    def _is_editable(self, card: Card) -> bool:
        """Once an examiner has been given its text, work on it has started."""
        is_examined = card.started_at is None and cards.examiner_of(self.board.db, card.id)
        return _is_unstarted(card) and not is_examined

    def _may_be_of_another_plan(self) -> bool:
        return len(memos.PLAN_FILES.get(self.board.db) or ()) > 1

    def _note(
        self, card: Card, effect: Literal["updated", "cancelled", "restored"], why: str
    ) -> None:
        self.loaded.changes.append(Change(card.id, card.title, effect, why))

    def _warn(self, card: Card, what: str, verb: str) -> None:
        does = {"reopen": "runs it as the plan has it", "cancel": "stops it", "edit": "changes it"}
        self.loaded.warnings.append(
            f"'{one_line(card.title, 60)}' {what}. `kanproof {verb} {card.id}` {does[verb]}."
        )


def _refuse_repeats(found: list[tuple[PlanEntry, Card]]) -> None:
    if found:
        named = first_few(
            [f"{entry.place} ({card.id}, {card.status})" for entry, card in found], 20
        )
        raise InvalidInput(
            "Nothing was loaded. An earlier release split this plan into other cards, whose work "
            f"these tasks would repeat: {named}. Tick what is done in the file, and `kanproof "
            "cancel` each card that is not."
        )


def _is_unstarted(card: Card) -> bool:
    """Whether no work has begun on the card, or none since it was reopened."""
    is_idle = card.current_run_id is None and card.hand_in_id is None
    return is_idle and card.runs_spent == 0 and card.status not in FINISHED


def _digests(draft: Draft) -> dict[str, str]:
    """Hash each field that the plan sets, to notice edits. Ticking a step is not an edit."""
    fields = asdict(draft) | {"body": draft.body and unticked(draft.body)}
    return {
        name: hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:12]
        for name, value in fields.items()
        if value != _DEFAULTS[name] and name not in _ONLY_AT_CREATION
    }


def _as_loaded_before(card: Card, draft: Draft, now: StoredTask) -> StoredTask:
    """Guess what the plan said of a card that has no record of its task.

    An earlier release left ids and options in the text, so to lose only words is no edit.
    """
    said = Draft(
        title=card.title, body=card.body, check=card.check_command, hidden_check=card.hidden_check
    )
    before, after = (
        {*words_of(unticked(f"{each.title}\n{each.body}\n{each.check}\n{each.hidden_check}"))}
        for each in (said, draft)
    )
    is_edited = _is_unstarted(card) or not after <= before
    return replace(now, digests=_digests(said)) if is_edited else now


def _line_of(entry: PlanEntry) -> int:
    line = entry.place.rpartition(":")[2]
    return int(line) if line.isdecimal() else 0


def _remember_path(board: Board, number: int | None, path: str) -> int:
    paths = memos.PLAN_FILES.get(board.db) or []
    number = len(paths) if number is None else number
    paths[number : number + 1] = [str(Path(path).parent.resolve() / Path(path).name)]
    memos.PLAN_FILES.put(board.db, paths)
    return number


@contextmanager
def _errors_located_at(entry: PlanEntry) -> Iterator[None]:
    try:
        yield
    except KanproofError as error:
        raise InvalidInput(f"Nothing was loaded. {entry.place}: {error}") from None
