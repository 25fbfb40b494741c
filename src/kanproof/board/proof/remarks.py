"""What the report says of how a card's work was judged."""

from collections.abc import Iterator

from kanproof.model.evidence import Judged
from kanproof.model.text import count_of, one_line

_NAMED = 5


def on_judgement(judged: Judged) -> list[str]:
    return [f"{remark[0].upper()}{remark[1:]}." for remark in _remarks(judged)]


def _remarks(judged: Judged) -> Iterator[str]:
    if judged.own_check_on_base == "red":
        yield "its check went from red to green"
    elif judged.own_check_on_base == "green":
        yield "it broke nothing: its check passed before the change too"
    yield from (f"it met a flaky check: {one_line(what)}" for what in judged.flaky)
    listed = {
        "it passed after an earlier try had failed": judged.failed_before,
        "a person accepted": tuple(finding.subject for finding in judged.findings),
        "it edited with leave": judged.edited_with_leave,
        "known failures remain": judged.known_failures,
        "only the exit status was seen": judged.exit_status_only,
        "it touched CI files": judged.ci_files,
    }
    for what, names in listed.items():
        if names:
            more = f" and {count_of(len(names) - _NAMED, 'other')}" if names[_NAMED:] else ""
            yield f"{what}: {one_line(', '.join(names[:_NAMED]))}{more}"
    if judged.hidden_files_tracked:
        yield "its hidden check uses files that are in git, where the worker could read them"
