"""Schemathesis against the API's own description. No dispatcher runs, so no card is started."""

import subprocess

import pytest

from tests.support.web import Caller, served, tool

CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance"
# Made-up ids name no card, and would leave most of each operation untried.
SETTINGS = """
[[operations]]
include-operation-id = ["archive", "cancel", "delete"]
parameters = {{ "body.task_id" = "{spare}" }}

[parameters]
"query.task_id" = "{card}"
"body.task_id" = "{card}"
"""


@pytest.mark.slow
@pytest.mark.parametrize("examples", [5, pytest.param(12, marks=pytest.mark.extra)])
def test_no_request_gives_a_server_error_or_an_undescribed_reply(
    harness, network, tmp_path, examples
):
    card_id = harness.create()
    (tmp_path / "schemathesis.toml").write_text(
        SETTINGS.format(card=card_id, spare=harness.create())
    )
    with served(harness.person, network.listen()) as server:
        token = Caller(server.link("write")).token
        done = subprocess.run(
            [
                *(*network.enter, tool("schemathesis"), "run", f"{server.address}/openapi.json"),
                *("--header", f"Authorization: Bearer {token}", "--checks", CHECKS),
                *("--exclude-operation-id", "stream", "--phases", "fuzzing", "--mode", "all"),
                *("--max-examples", str(examples), "--seed", "1"),
                *("--suppress-health-check", "all", "--request-timeout", "60"),
            ],
            cwd=tmp_path,
            env={"HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(harness.events(card_id)) > 5
