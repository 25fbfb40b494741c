"""Receipts and audits, as text."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from kanproof.model.evidence import WITHHELD
from kanproof.model.proof import Proof, describe, is_proven
from kanproof.model.text import code_line, count_of, one_line
from kanproof.receipts.audit import Audit, AuditFinding
from kanproof.receipts.statements import SignedStatement

_COMMITS_SHOWN = 20
_PROOF_SHOWN = 20


def receipt_page(signed: SignedStatement, *, is_trusted: bool) -> str:
    predicate = signed.statement.predicate
    when = datetime.fromtimestamp(predicate.landed_at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    trust = "trusted here" if is_trusted else "NOT trusted here"
    lines = [
        f"landed:     {predicate.landed} on {predicate.base}, {when}",
        f"hand-in:    {predicate.hand_in}",
        *_proof_lines(predicate.evidence),
        *(f"sandbox:    {each.name}. {each.limits}" for each in predicate.containment),
        f"signed by:  {signed.key_id} ({trust})",
        "evidence:",
        *(f"  {code_line(line)}" for fact in predicate.evidence for line in _fact_lines(fact)),
    ]
    head = f"Receipt for {predicate.card.id}: {one_line(predicate.card.title)}"
    return "\n  ".join([head, *lines])


def _proof_lines(facts: Sequence[dict[str, Any]]) -> Iterator[str]:
    judged = next((fact for fact in reversed(facts) if fact["kind"] == "judged"), None)
    if judged and judged.get("proof"):
        proof = msgspec.convert(judged["proof"], Proof)
        reason = "Not every part was tried." if proof.reason and is_proven(proof) else None
        first, *rest = describe(replace(proof, reason=reason), _PROOF_SHOWN)  # its own is withheld
        yield f"proof:      {proof.grade}. {first}"
        yield from (f"            {line}" for line in rest)


def _fact_lines(fact: dict[str, Any]) -> Iterator[str]:
    match fact["kind"]:
        case "check_result":
            check = f"{fact['check']['name']} ({_command(fact['check']['command'])})"
            where = f"on {fact['commit']!s:.12}, log {fact['log_digest']:.12}"
            yield f"check {check}: {fact['result'].replace('_', ' ')} {where}"
        case "candidate":
            setup = f", set up with {_command(fact['setup'])}" if fact["setup"] else ""
            yield f"merged onto {fact['onto']:.12} as {fact['commit']:.12}{setup}"
        case "deployed":
            yield f"deployed in {fact['commit']:.12}, log {fact['log_digest']:.12}"
        case "proposed" if fact.get("kept"):
            yield f"left {fact['kept']:.12} at {fact['url']}, as it merges to the same files"
        case "proposed":
            yield f"pushed {fact['commit']:.12} to {fact['url']}"
        case "ci_read":
            parts = (f"{each['name']}: {each['state']}" for each in fact["reports"])
            needed = ", ".join(each["name"] for each in fact["required"])
            yield f"CI on {fact['commit']:.12}, which had to pass {needed}: {'; '.join(parts)}"
        case "merged":
            files = (
                "the same files" if fact["same_tree"] else "DIFFERENT files, as the base had moved"
            )
            yield f"tested as {fact['head']:.12}, and merged as {fact['commit']:.12}, with {files}"
        case "forge_deployed":
            report = fact["report"]
            yield f"deployed to {report['name']} in {fact['commit']:.12}, by {report['by'][0]}"
        case "cleared" | "landed":
            pass  # the head of the page says it
        case kind:
            shown = {name: value for name, value in fact.items() if name != "proof"}
            parts = (f"{name} {_plain(value)}" for name, value in shown.items() if _is_shown(value))
            yield f"{kind.replace('_', ' ')}: {'; '.join(list(parts)[1:])}"


def _command(command: str) -> str:
    return "withheld" if command.startswith(WITHHELD) else f"`{command}`"


def _is_shown(value: Any) -> bool:
    return bool(value) and not str(value).startswith(WITHHELD)


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(_plain(inner) for inner in value.values() if _is_shown(inner))
    return one_line(", ".join(map(_plain, value)) if isinstance(value, list) else str(value), 300)


def audit_page(audit: Audit) -> str:
    commits = [each for each in audit.findings if each.kind == "commit_without_receipt"]
    others = [each for each in audit.findings if each.kind != "commit_without_receipt"]
    lines = list(map(_finding_line, [*others, *commits[:_COMMITS_SHOWN]]))
    if more := len(commits[_COMMITS_SHOWN:]):
        lines.append(f"- and {more} more without a receipt; --json has them")
    failures = sum(each.fails for each in audit.findings)
    outcome = (
        "The audit passed" if audit.ok else f"The audit FAILED, with {count_of(failures, 'fault')}"
    )
    cards = f"{count_of(audit.cards, 'card')} examined, " if audit.cards else ""  # none in a clone
    return "\n".join([*lines, f"{outcome}: {cards}{count_of(audit.receipts, 'good receipt')}."])


def _finding_line(found: AuditFinding) -> str:
    card = f"{found.task_id}: " if found.task_id else ""
    return f"{'✗' if found.fails else '-'} {one_line(card + found.message)}"
