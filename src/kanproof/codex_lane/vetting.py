"""What rules a change of Codex's out, before any of its code is run."""

from collections.abc import Sequence
from pathlib import Path

from kanproof.codex_lane.checkouts import Change
from kanproof.judge.globs import Globs
from kanproof.judge.paths import Classifier
from kanproof.judge.secrets import find_secrets
from kanproof.model.cards import Card
from kanproof.model.settings import Landing
from kanproof.repo.git import Git, some_of


def objection(
    change: Change, card: Card, rules: Landing, paths: Sequence[str], secrets: Sequence[str]
) -> str | None:
    if change.problem:
        return change.problem
    if not change.files:
        return "Codex changed nothing."
    classifier, may_edit = Classifier(protected=rules.protected), Globs(card.may_edit)
    guarded = [path for path in change.files if classifier.classify(path) in ("protected", "ci")]
    if protected := [path for path in guarded if path not in may_edit]:
        return f"It changes protected files: {some_of(protected)}."
    allowed = Globs(paths)
    if unrelated := [path for path in change.files if path not in allowed]:
        return f"It changes files outside the paths that it was given: {some_of(unrelated)}."
    if found := find_secrets(Git(Path(rules.repo)), change.start, change.commit, secrets):
        places = [f"{secret.kind} at {secret.path}:{secret.line}" for secret in found]
        return f"It adds secrets: {some_of(places)}."
    return None
