import os

import pytest

from kanproof import api
from kanproof.sandbox.environment import allowed_environment, granted_secrets


@pytest.fixture
def environ(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    return os.environ


def test_only_the_allow_list_and_grants_pass(environ):
    passing = ["PATH", "HOME", "LC_ALL", "https_proxy", "SSL_CERT_FILE", "KEY", "AWS_REGION"]
    kept_back = ["GH_TOKEN", "SSH_AUTH_SOCK", "PYTHONPATH", "KEYS", "aws_region", "KANPROOF_DB"]
    environ.update(dict.fromkeys(passing + kept_back, "value"))
    assert allowed_environment(iter(["KEY", "AWS_*", "UNSET"])) == dict.fromkeys(passing, "value")


def test_a_negated_name_is_withheld_but_stays_secret_where_another_lane_has_it(
    project, monkeypatch
):
    monkeypatch.setenv("AWS_REGION", "north")
    monkeypatch.setenv("AWS_SECRET", "swordfish-1234")
    project.lane("trusted", "true", env=["AWS_*"])
    project.lane("wary", "true", env=["AWS_*", "!AWS_SEC*"])
    config = api.read_config(None)
    given = allowed_environment(config.lanes["wary"].env)
    assert ("AWS_REGION" in given, "AWS_SECRET" in given) == (True, False)
    assert "swordfish-1234" in granted_secrets(config.granted)


def test_there_is_always_a_path(environ):
    assert allowed_environment([]) == {"PATH": os.defpath}


def test_secrets_are_granted_values_long_enough_to_be_one(environ):
    environ.update(
        HOME="/home/someone", DEBUG="1", USE_KEY="false", DB_PASS="hunter2", ID=" 0123456789\n"
    )
    assert granted_secrets(["[DHIU]*"]) == ("0123456789", "hunter2")
    assert granted_secrets(["DEBUG"]) == ()


def test_passwords_in_addresses_and_escaped_forms_are_secrets_too(environ):
    environ.update(HTTPS_PROXY="http://me:pr0xy-pass@proxy.invalid:3128", PEM='line "1"\nline 2')
    assert set(granted_secrets(["PEM"])) == {
        "pr0xy-pass",
        'line "1"',
        'line "1"\nline 2',
        r"line \"1\"\nline 2",
    }
