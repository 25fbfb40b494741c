"""The operations over HTTP."""

import base64
from contextlib import ExitStack

import jsonschema
import psutil

from kanproof.board import operations
from kanproof.model.limits import REQUEST_BYTES
from kanproof.web import endpoints
from tests.support.boards import do
from tests.support.web import next_event


def test_a_repeated_create_makes_one_card(api):
    first, second = (api.post("create", title="a", idempotency_key="k").json for _ in range(2))
    assert (second["id"], first["reused"], second["reused"]) == (first["id"], False, True)


def test_a_query_string_is_read_by_the_operations_types(api, harness):
    for title in ("12", "null", "true"):
        harness.create(title)
    assert len(api.get("list", limit=2, include_archived="true").json) == 2
    for word in ("null", "true"):
        assert [card["title"] for card in api.get("browse", q=word).json["cards"]] == [word]
    assert len(api.get("events", after=0, kinds=["created", "linked"]).json["events"]) == 3


def test_refusals_have_a_status_a_code_and_a_way_on(api, harness):
    card_id = harness.create()
    for answer, status, code, words in (
        (api.get("show", task_id="t_ffffffffff"), 404, "not_found", "No card"),
        (api.get("list", limit="many"), 400, "invalid_input", "limit"),
        (api.get("browse", limit=5000), 400, "invalid_input", "at most 1000"),
        (api.get("browse", status=["ready", "done"]), 400, "invalid_input", "takes one value"),
        (api.get("list", limti=1), 400, "invalid_input", "Did you mean 'limit'"),
        (api.post("unblock", task_id=card_id), 409, "refused", "waiting for a worker"),
        (api.post("create", title="x" * 5000), 413, "limit_exceeded", "limit"),
        (api.get("create", title="a"), 405, "invalid_input", "/openapi.json"),
    ):
        assert (answer.status, answer.json["ok"], answer.json["code"]) == (status, False, code)
        assert words in answer.json["error"]


def test_a_body_that_is_no_json_object_is_refused(api):
    for body in (b"[]", b"{", b"\xff", b'{"title": "\\ud800"}', b'{"a":' + b"[" * 100_000):
        assert api.send("POST", "/api/create", body).status == 400, body[:20]
    assert api.send("POST", "/api/create", b'\xef\xbb\xbf{"title": "a"}\r\n').status == 200


def test_a_request_over_the_limit_is_refused_declared_or_not(api, monkeypatch):
    declared = api.bearer | {"Content-Length": str(REQUEST_BYTES + 1)}
    assert api.send("POST", "/api/create", None, declared).status == 413
    monkeypatch.setattr(endpoints, "REQUEST_BYTES", 100)
    assert api.send("POST", "/api/create", iter([b" " * 60, b" " * 60])).status == 413


def test_no_caller_names_a_file_on_the_server(api, tmp_path):
    entries = [{"key": "a", "place": "plan:1", "draft": {"title": "a"}}]
    assert api.post("backup", path=str(tmp_path / "copy.db")).status == 404
    assert api.post("load", entries=entries, path=str(tmp_path)).status == 403
    assert len(api.post("load", entries=entries).json["created"]) == 1


def test_an_attachment_comes_back_whole_and_never_as_a_page(api, harness):
    content = base64.b64encode(b"<script>\xff</script>").decode()
    sent = api.post("attach", task_id=harness.create(), filename="a.html", content_base64=content)
    answer = api.get("download", attachment_id=sent.json["attachment_id"])
    assert answer.json["content_base64"] == content
    assert answer.headers["Content-Type"] == "application/json"


def test_real_replies_fit_the_description(api, harness):
    parent = harness.create(body="# A *body*")
    harness.create(parents=[parent], triage=True)
    harness.work(parent, summary="Did it")
    do(harness.person, "cronjob", action="create", schedule="every 1h", prompt="Again")
    described = api.send("GET", "/openapi.json").json
    for name in ("show", "dossier", "graph", "columns", "inbox", "summary", "night", "jobs"):
        entry = described["paths"][f"/api/{name}"]["get"]
        schema = entry["responses"]["200"]["content"]["application/json"]["schema"]
        check = jsonschema.Draft202012Validator(schema | {"components": described["components"]})
        query = {"task_id": parent} if name in ("show", "dossier") else {}
        check.validate(api.get(name, **query).json)
        assert not check.is_valid({})


def test_the_stream_resumes_with_no_gap_and_no_repeat(api, harness):
    entries = [{"key": str(n), "place": "", "draft": {"title": "a"}} for n in range(1100)]
    with api.open("GET", "/api/stream") as stream:
        first = harness.create()
        seen = next_event(stream)
    assert (seen["kind"], seen["task_id"]) == ("created", first)
    missed = do(harness.person, "load", entries=entries).created
    resuming = api.bearer | {"Last-Event-ID": str(seen["id"])}
    with api.open("GET", "/api/stream", headers=resuming) as stream:
        assert [next_event(stream)["task_id"] for _ in missed] == missed
        later = harness.create()
        assert next_event(stream)["task_id"] == later


def test_a_cursor_from_another_board_does_not_silence_the_stream(api, harness):
    assert api.get("stream", after="soon").status == 400
    with api.open("GET", "/api/stream?after=999999") as stream:
        card_id = harness.create()
        assert next_event(stream)["task_id"] == card_id


def test_open_pages_share_one_reading_of_the_log(api, harness, monkeypatch):
    perform, pages_read = operations.perform, []

    def counting(board, name, given):
        reply = perform(board, name, given)
        pages_read.extend([reply] if name == "events" and reply.events else [])
        return reply

    monkeypatch.setattr(operations, "perform", counting)
    with ExitStack() as stack:
        streams = [stack.enter_context(api.open("GET", "/api/stream")) for _ in range(20)]
        card_id = harness.create()
        assert {next_event(stream)["task_id"] for stream in streams} == {card_id}
    assert len(pages_read) == 1


def test_only_those_who_ask_as_of_one_event_share_a_reply(api, harness, monkeypatch):
    monkeypatch.setattr("kanproof.web.pool._SHARED_SECONDS", 600)

    def cards(**headers):
        return api.send("GET", "/api/summary", None, api.bearer | headers).json["cards"]

    assert cards(**{"Kanproof-As-Of": "1"}) == 0
    harness.create()
    assert [cards(**{"Kanproof-As-Of": n}) for n in "12"] == [0, 1]
    assert cards() == 1


def test_requests_leak_no_descriptors(api):
    before = psutil.Process().num_fds()
    for _ in range(150):
        assert api.get("stats").status == 200
    assert psutil.Process().num_fds() - before < 30
