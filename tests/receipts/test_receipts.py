import base64
import hashlib
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from hypothesis import given
from hypothesis import strategies as st

from kanproof.model import checker
from kanproof.model.evidence import (
    WITHHELD,
    Candidate,
    Check,
    CheckResult,
    Evidence,
    HandIn,
    Judged,
    Landed,
)
from kanproof.receipts import signer, statements, trust
from kanproof.receipts.issuing import Redactor
from kanproof.receipts.statements import BadReceipt
from kanproof.store import keys
from tests.support import proof
from tests.support.project import ask, card, cli, create, event_kinds


def test_a_receipt_is_a_dsse_envelope_that_any_verifier_can_check(project):
    proof.start(project, checks={"greets": "echo hello; sh app.sh"})
    card_id = proof.hand_in({"new.txt": "new"}, "--require-approval")
    hand_in = ask("approve", card_id)["commit"]
    ask("dispatch")
    shown, landed = ask("receipt", card_id), project.git("rev-parse", "main")

    envelope = json.loads(proof.note_on(project, card_id))
    assert envelope == shown["envelope"]
    body, kind = base64.b64decode(envelope["payload"]), b"application/vnd.in-toto+json"
    signed = b" ".join([b"DSSEv1", b"%d" % len(kind), kind, b"%d" % len(body), body])
    public = load_pem_public_key(cli("key").out.encode())
    public.verify(base64.b64decode(envelope["signatures"][0]["sig"]), signed)

    statement = json.loads(body)
    assert statement == shown["statement"]
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert statement["subject"] == [{"name": "main", "digest": {"gitCommit": landed}}]
    said = statement["predicate"]
    assert (said["card"]["id"], said["hand_in"], said["base"]) == (card_id, hand_in, "main")
    assert said["containment"][0]["name"] == "none"
    assert "can read and write all" in said["containment"][0]["limits"]
    facts = {fact["kind"]: fact for fact in said["evidence"]}
    assert facts["approval"]["commit"] == hand_in
    assert facts["check_result"]["check"]["command"] == "echo hello; sh app.sh"
    assert facts["check_result"]["log_digest"] == hashlib.sha256(b"hello\nok\n").hexdigest()

    page = cli("receipt", card_id).out
    assert f"{landed} on main" in page
    assert "check greets (`echo hello; sh app.sh`): pass" in page
    assert "approval: by" in page


@pytest.mark.slow
def test_no_output_secret_or_hidden_check_reaches_the_notes(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "swordfish-1234")
    checks = {"loud": "echo LOUD | tr A-Z a-z; echo $((6 * 7))x", "leaky": ": swordfish-1234"}
    proof.start(project, checks=checks, env=["SHOP_TOKEN"])
    card_id = proof.land({"new.txt": "new"}, "--hidden-check", "test answer-271828 != ''")
    payload = proof.payload_of(proof.note_on(project, card_id))
    assert "echo LOUD" in payload
    assert [text for text in ("42x", "swordfish", "answer-271828") if text in payload] == []
    assert proof.faults() == set()


@given(st.text(min_size=1), st.text(), st.sampled_from(["pass", "fail"]), st.booleans())
def test_withholding_never_changes_a_verdict(command, output, result, ran_another):
    command = WITHHELD + command
    ran = CheckResult(
        check=Check("hidden", command + "x" * ran_another),
        commit="c",
        result=result,
        exit_code=0,
        timed_out=False,
        seconds=1,
        log="log",
        log_digest="d",
        output=output,
        containment="none",
    )
    facts = [
        HandIn(run_id=1, commit="h"),
        Candidate(
            commit="c", hand_in="h", onto="o", setup=None, checks=(Check("hidden", command),)
        ),
        ran,
        Judged(commit="c"),
        Landed(commit="c", base="main"),
    ]
    copy = Redactor("salt", ()).copy(msgspec.to_builtins(facts))
    assert copy[2]["check"]["command"] != ran.check.command
    assert not output or copy[2]["output"].startswith(WITHHELD)
    verdict = checker.verdict(msgspec.convert(copy, list[Evidence]))
    assert verdict.verified == (result == "pass" and not ran_another)


def test_a_digest_cannot_be_matched_without_the_salt():
    assert Redactor("one", ()).digest("true") != Redactor("other", ()).digest("true")


def test_a_card_that_is_not_verified_has_no_receipt(project):
    result = cli("receipt", create())
    assert result.status == 1
    assert "is not verified" in result.err


class Killed(BaseException):
    pass


def die(*_):
    raise Killed


@pytest.mark.parametrize("step", ["store_receipt", "write_note"])
def test_signing_catches_up_after_a_crash(project, monkeypatch, step):
    proof.start(project)
    card_id = proof.hand_in({"new.txt": "new"})
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(signer, step, die)
        cli("dispatch")
    early = ask("receipt", card_id)["envelope"]
    assert [found["kind"] for found in ask("audit")["findings"]][:1] == ["pending"]
    proof.sql("UPDATE cards SET updated_at = updated_at - 3600")
    assert proof.faults() == {"no_receipt" if step == "store_receipt" else "note_missing"}

    ask("dispatch")
    assert json.loads(proof.note_on(project, card_id)) == early
    assert event_kinds(card_id).count("receipt_signed") == 1
    assert proof.faults() == set()


def test_notes_that_cannot_be_written_are_reported_once_and_written_later(project):
    proof.start(project)
    in_the_way = project.folder / ".git/refs/notes"
    in_the_way.touch()
    card_id = proof.land({"new.txt": "new"})
    ask("dispatch")
    assert card(card_id)["verified"]
    assert event_kinds(card_id).count("receipt_delayed") == 1
    in_the_way.unlink()
    ask("dispatch")
    assert proof.note_on(project, card_id)


def test_racing_makers_end_with_one_private_key():
    with ThreadPoolExecutor(8) as pool:
        made = set(pool.map(lambda _: keys.id_of(keys.private_key()), range(8)))
    assert len(made) == 1
    (file,) = Path(os.environ["KANPROOF_HOME"], "keys").iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_damaged_key_is_named_and_left_alone():
    ask("key")
    (file,) = keys.folder().iterdir()
    file.write_text("rubbish")
    result = cli("key")
    assert (result.status, file.read_text()) == (1, "rubbish")
    assert str(file) in result.err


@given(st.binary() | st.text().map(lambda text: json.dumps(_envelope_with(text))))
def test_rubbish_is_a_bad_receipt_and_no_crash(note):
    with pytest.raises(BadReceipt):
        statements.open_envelope(note)


def _envelope_with(text):
    signature = {"keyid": "ab" * 32, "sig": text}
    return {"payload": text, "payloadType": text, "signatures": [signature]}


def test_a_receipt_from_the_first_release_still_verifies():
    stored = Path(__file__).with_name("receipt-v1.json").read_text()
    said = statements.open_envelope(stored).statement.predicate
    assert checker.verdict(said.facts()).verified


def test_each_signature_of_a_receipt_stands_alone():
    stored = Path(__file__).with_name("receipt-v1.json").read_text()
    envelope, first = json.loads(stored), statements.open_envelope(stored)
    (theirs,), other = envelope["signatures"], Ed25519PrivateKey.generate()
    body, kind = base64.b64decode(envelope["payload"]), envelope["payloadType"].encode()
    signed = other.sign(b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(body), body))
    second = {"keyid": keys.id_of(other), "sig": base64.b64encode(signed).decode()}
    foreign, forged = {"sig": "AAAA"}, theirs | {"sig": second["sig"]}

    def signer_of(*signatures):
        return statements.open_envelope(json.dumps(envelope | {"signatures": signatures})).key_id

    trust.add(first.key_id)
    assert signer_of(foreign, second, theirs) == signer_of(theirs, second) == first.key_id
    assert signer_of(forged, second) == second["keyid"]
    for signatures in ([], [foreign, forged], [theirs] * 33):
        with pytest.raises(BadReceipt):
            signer_of(*signatures)
