import json
import os

import pytest

from kanproof.agents.config_dirs import Login

STORED = {
    "tokens": {"access_token": "old-access", "refresh_token": "old-refresh", "expires_at": 1},
    "token_endpoint": "https://example.invalid/token",
    "OPENAI_API_KEY": "the-key",
}
RENEWED = STORED | {"tokens": {"access_token": "new", "refresh_token": "newer", "expires_at": 2}}


def save(path, content):
    path.write_text(json.dumps(content))


def load(path):
    return json.loads(path.read_text())


@pytest.fixture
def original(tmp_path):
    save(tmp_path / "auth.json", STORED)
    return tmp_path / "auth.json"


def test_renewed_tokens_reach_the_user_and_other_workers(original):
    first, second = Login(original), Login(original)
    save(first.copy, RENEWED)
    assert load(second.copy) == RENEWED
    first.sync()
    assert load(original) == RENEWED
    assert original.stat().st_mode & 0o777 == first.copy.stat().st_mode & 0o777 == 0o600


def test_a_renewal_survives_the_death_of_its_supervisor(original):
    save(Login(original).copy, RENEWED)
    assert load(Login(original).copy) == load(original) == RENEWED


def test_a_file_renamed_over_the_link_is_adopted_once(original, tmp_path):
    login, link = Login(original), tmp_path / "link.json"
    login.link_from(link)
    link.unlink()
    save(link, RENEWED)
    login.sync()
    assert load(original) == RENEWED
    save(original, STORED)
    login.sync()
    login.sync()
    assert load(original) == STORED


@pytest.mark.parametrize(
    "damage",
    [
        "",
        "{broken",
        "[" * 100_000,
        "{}",
        json.dumps({"tokens": {"access_token": "", "refresh_token": None}}),
        json.dumps(STORED | {"token_endpoint": "https://other.invalid", "OPENAI_API_KEY": "x"}),
        json.dumps(STORED | {"helper": "run-me"}),
    ],
    ids=lambda damage: damage[:12],
)
def test_nothing_but_tokens_travels_back(original, damage):
    before = original.read_bytes()
    login = Login(original)
    login.copy.write_text(damage)
    login.sync()
    assert original.read_bytes() == Login(original).copy.read_bytes() == before


def test_a_pipe_or_link_in_place_of_the_copy_is_not_followed(original, tmp_path):
    login, other = Login(original), tmp_path / "other.json"
    save(other, RENEWED)
    for replace in (os.mkfifo, lambda path: path.symlink_to(other)):
        login.copy.unlink()
        replace(login.copy)
        login.sync(reset=True)
        assert (load(original), load(login.copy), load(other)) == (STORED, STORED, RENEWED)


def test_logins_in_a_pool_are_matched_by_id(original):
    save(original, {"pool": [{"id": "a", "access_token": "old"}]})
    login = Login(original)
    save(login.copy, {"pool": [{"id": "b", "access_token": "b"}, {"id": "a", "access_token": "a"}]})
    login.sync()
    assert load(original) == {"pool": [{"id": "a", "access_token": "a"}]}


def test_the_users_own_login_and_logout_win(original):
    login = Login(original)
    save(login.copy, RENEWED)
    save(original, {"tokens": {"access_token": "another-account"}})
    login.sync()
    assert load(login.copy) == load(original) == {"tokens": {"access_token": "another-account"}}
    original.unlink()
    login.sync()
    assert not login.copy.exists()


def test_a_login_kept_elsewhere_stays_linked(original, tmp_path):
    link = tmp_path / "dotfile.json"
    link.symlink_to(original)
    login = Login(link)
    save(login.copy, RENEWED)
    login.sync()
    assert link.is_symlink()
    assert load(original) == RENEWED


def test_tokens_and_keys_are_secrets(original):
    assert set(Login(original).secrets()) == {"old-access", "old-refresh", "the-key"}
