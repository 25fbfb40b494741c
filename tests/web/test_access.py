"""Who gets in, and what every reply carries."""

import stat
from http.cookies import SimpleCookie

from kanproof.web import endpoints
from kanproof.web.auth import token_file
from tests.support.boards import change_counter
from tests.support.web import Caller, served

AS_A_BROWSER = {"Accept": "text/html,*/*"}


def sign_in(api, headers):
    answer = api.send("GET", f"/sign-in?token={api.token}", headers=headers)
    (cookie,) = SimpleCookie(answer.headers["Set-Cookie"]).values()
    assert answer.status == 303
    assert (cookie["httponly"], cookie["samesite"]) == (True, "strict")
    assert api.token not in answer.headers["Location"]
    return answer.headers["Location"], {"Cookie": f"{cookie.key}={cookie.value}"}


def test_everything_but_the_pages_own_files_needs_a_token(api):
    routes = [(each.method, each.path) for each in endpoints.every()]
    for method, path in [*routes, ("GET", "/api/stream"), ("GET", "/openapi.json")]:
        answer = api.send(method, path, headers={})
        assert (answer.status, answer.json["code"]) == (401, "unauthorised"), path
    assert api.send("GET", "/", headers={}).status == 401
    assert api.send("GET", "/static/js/main.js", headers={}).status == 200
    assert api.send("GET", "/static/../tokens.py").status == 404
    for wrong in ("", "é", api.token[:-1], api.token + "a"):
        assert (
            api.send("GET", "/api/stats", None, {"Authorization": f"Bearer {wrong}"}).status == 401
        )
    assert api.send("GET", "/sign-in?token=stale", headers={}).status == 401


def test_a_script_signs_in_with_the_link_alone(api):
    _, cookie = sign_in(api, {})
    assert api.send("POST", "/api/create", '{"title": "a"}', cookie).status == 200
    assert api.send("GET", "/openapi.json", headers=cookie).status == 200


def test_a_browsers_cookie_is_no_use_to_another_port_that_is_sent_it(api):
    location, cookie = sign_in(api, AS_A_BROWSER)
    key = {"Kanproof-Key": location.removeprefix("/#key=")}
    value = cookie["Cookie"].partition("=")[2]
    for part in (
        cookie,
        key,
        cookie | {"Kanproof-Key": value},
        {"Authorization": f"Bearer {value}"},
    ):
        assert api.send("GET", "/api/stats", headers=part).status == 401
    assert api.send("GET", f"/sign-in?token={value}", headers={}).status == 401
    assert api.send("GET", "/api/stats", headers=cookie | key).status == 200


def test_a_read_only_token_reads_everything_and_changes_nothing(harness, server):
    card_id, reader = harness.create(), Caller(server.link("read"))
    before = change_counter(harness.person.db)
    for endpoint in endpoints.every():
        takes_a_card = "task_id" in endpoint.operation.request.__struct_fields__
        name, card = endpoint.operation.name, {"task_id": card_id} if takes_a_card else {}
        if not endpoint.operation.reads:
            assert reader.post(name, **card).json["code"] == "forbidden", name
            assert reader.get(name, **card).status == 405
        elif name not in ("diff", "patches", "download"):
            assert reader.get(name, **card).status == 200, name
    assert change_counter(harness.person.db) == before


def test_other_sites_and_other_ports_are_refused(harness):
    with served(harness.person, host_names=["Board.example"]) as server:
        api = Caller(server.link("write"))

        def status(**headers):
            return api.send("POST", "/api/create", '{"title": "a"}', api.bearer | headers).status

        for host in ("evil.example", "127.0.0.1.evil.example:80", "localhost.", ""):
            assert status(Host=host) == 403
        for origin in ("http://evil.example", "null", "http://127.0.0.1:1", "http://127.0.0.1"):
            assert status(Origin=origin) == 403
        assert api.get("list").json == []
        for host in (api.host, "localhost:9000", "[::1]:9000", "board.example"):
            assert status(Host=host, Origin=f"http://{host}") == 200


def test_every_reply_carries_the_content_policy(api):
    for path in ("/", "/static/icon.svg", "/api/stats", "/nowhere"):
        headers = api.send("GET", path).headers
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["X-Content-Type-Options"] == "nosniff"


def test_what_a_stopped_server_was_sent_is_worthless_at_the_next(harness):
    """Whoever listens on the port meanwhile is sent all of these, whatever its sandbox."""
    with served(harness.person) as server:
        old = Caller(server.link("write"))
        signed = old.send("GET", f"/sign-in?token={old.token}", headers=AS_A_BROWSER).headers
        cookie = signed["Set-Cookie"].partition(";")[0].partition("=")[2]

    def answers(api):
        name = f"kanproof_{api.host.rpartition(':')[2]}"
        page = {"Cookie": f"{name}={cookie}", "Kanproof-Key": signed["Location"].split("=")[1]}
        return [api.send("GET", "/api/summary", headers=it).status for it in (old.bearer, page)]

    with served(harness.person) as server:
        new = Caller(server.link("write"))
        assert answers(new) == [401, 401]
        assert new.get("summary").status == 200
    path = token_file(harness.person.paths)
    assert (path.read_text().strip(), stat.S_IMODE(path.stat().st_mode)) == (new.token, 0o600)
