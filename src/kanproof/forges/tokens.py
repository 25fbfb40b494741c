"""Finding a forge's token. It is kept in memory only."""

import os
import re
import subprocess

from kanproof.forges.addresses import Address
from kanproof.forges.errors import ForgeError
from kanproof.model.settings import TOKEN_VARIABLES

_GH_SECONDS = 15


def find_token(address: Address) -> str | None:
    for name in TOKEN_VARIABLES[address.kind]:
        if address.is_hosted_github and "ENTERPRISE" in name:
            continue  # that one belongs to another host
        if token := os.environ.get(name, "").strip():
            return _fit_for_a_header(token, name)
    if address.kind == "github" and (token := _ask_gh(address.host)):
        return _fit_for_a_header(token, "The answer of `gh auth token`")
    return None


def how_to_give(address: Address) -> str:
    if address.kind == "github":
        return "Set GH_TOKEN, or run `gh auth login`."
    return "Set GITEA_TOKEN to one that may write to repositories and issues."


def _ask_gh(host: str) -> str:
    try:
        done = subprocess.run(
            ["gh", "auth", "token", "--hostname", host],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GH_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout).strip() if done.returncode == 0 else ""


def _fit_for_a_header(token: str, origin: str) -> str:
    """The HTTP library's own refusal would quote the token."""
    if not re.fullmatch(r"[!-~]+", token):
        raise ForgeError(f"{origin} holds a space or an odd character. Copy the token afresh.")
    return token
