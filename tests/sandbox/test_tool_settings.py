"""Git and package managers find the user's settings in the sandbox, but no token."""

import sys
import tomllib

import pytest

from kanproof.sandbox.tool_settings import without_secrets
from tests.support.programs import require

TOKEN = "made0up1token2345"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("registry=https://i.invalid\r\n//i.invalid/:_authToken=@\r\n", "registry=https://i.invalid\r\n"),
        ("_auth = @\n; _password=@\nfund=false\n", "fund=false\n"),
        ('"//i.invalid/:_authToken" "@"\n', ""),
        ("index-url = https://me:p@@i.invalid/simple\n", "index-url = https://i.invalid/simple\n"),
        ("GOPROXY=https://a.invalid,https://u:@@b.invalid\n", "GOPROXY=https://a.invalid,https://b.invalid\n"),
        ("- https://c.invalid/t/@/main\n", "- https://c.invalid/t/withheld/main\n"),
        ("a:\n  npmAuthToken:\n    @\n  npmAuthIdent: me:@\n  b: 1\n", "a:\n  b: 1\n"),
        ("//i.invalid/:_authToken=${NPM_TOKEN}\n", "//i.invalid/:_authToken=${NPM_TOKEN}\n"),
    ],
)  # fmt: skip
def test_secrets_are_taken_out_and_the_rest_is_kept(text, kept):
    text = text.replace("@@", "\0").replace("@", TOKEN).replace("\0", f"{TOKEN}@")
    assert without_secrets(text, is_toml=False) == kept


def test_toml_is_still_toml():
    text = (
        f'[registries]\nown = {{ index = "https://u:{TOKEN}@i.invalid", token = """\n{TOKEN}""" }}'
    )
    cleaned = tomllib.loads(without_secrets(text, is_toml=True))
    assert cleaned == {"registries": {"own": {"index": "https://i.invalid"}}}
    text = f'[[index]]\nurl = "https://u:{TOKEN}@i.invalid"\ndefault = true'
    cleaned = tomllib.loads(without_secrets(text, is_toml=True))
    assert cleaned == {"index": [{"url": "https://i.invalid", "default": True}]}


def test_git_gets_the_identity_and_ignore_list_and_no_token(confined, scratch_home):
    site, home = confined, scratch_home
    site.file(home / "identity", '[user]\nname = "Zoë \\"Z\\" Y"\nemail = z@example.invalid\n')
    site.file(home / "ignored", "*.swp\n")
    settings = f"""
        [include]\npath = identity\n[core]\nexcludesFile = ~/ignored\n[commit]\ngpgSign = true
        [github]\ntoken = {TOKEN}\n[http]\nextraHeader = Authorization: {TOKEN}
        [url "https://{TOKEN}@forge.invalid/"]\ninsteadOf = https://forge.invalid/
    """
    original = site.file(home / ".gitconfig", settings)
    script = "git init -qb a; touch a a.swp; git add .; git commit -qm x; git log --format=%an; "
    tail = site.run(script + "git ls-files; git config --list").tail
    assert tail.startswith('Zoë "Z" Y\na\n')
    assert TOKEN not in tail
    assert site.reads(original) == set()


def test_a_login_reaches_a_tool_only_if_its_file_is_granted(confined, scratch_home, monkeypatch):
    site, home = confined, scratch_home
    for name in ("PIP_CONFIG_FILE", "CARGO_HOME"):
        monkeypatch.delenv(name, raising=False)
    pip = site.file(
        home / ".config/pip/pip.conf", f"[global]\nindex-url=https://u:{TOKEN}@i.invalid"
    )
    npm = site.file(home / ".npmrc", f"registry=https://i.invalid\n_authToken={TOKEN}\n")
    cargo = site.file(home / ".cargo/credentials.toml")
    show = 'cat "$XDG_CONFIG_HOME/pip/pip.conf" "${NPM_CONFIG_USERCONFIG:-$HOME/.npmrc}"'
    tail = site.run(show).tail
    assert (tail.count("https://i.invalid"), tail.count(TOKEN)) == (2, 0)
    assert TOKEN not in site.run(f"cat {pip} {npm}").tail
    assert site.reads(cargo, writable=[cargo.parent]) == set()
    assert site.run(show, readable=[pip, npm]).tail.count(TOKEN) == 2


@pytest.mark.slow
def test_pip_and_npm_themselves_find_the_index(confined, scratch_home, monkeypatch):
    for name in ("PIP_CONFIG_FILE", "NPM_CONFIG_REGISTRY", "npm_config_registry"):
        monkeypatch.delenv(name, raising=False)
    pip = f"[global]\nindex-url=https://u:{TOKEN}@pip.invalid"
    confined.file(scratch_home / ".config/pip/pip.conf", pip)
    confined.file(scratch_home / ".npmrc", f"registry=https://npm.invalid/\n//a/:_auth={TOKEN}\n")
    script = f"{sys.executable} -m pip config get global.index-url; {require('npm')} get registry"
    assert confined.run(script).tail.split()[:2] == ["https://pip.invalid", "https://npm.invalid/"]
