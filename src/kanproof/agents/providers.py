"""The hosts of model providers, and how a lane's keys and settings point to them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from kanproof.sandbox import hosts
from kanproof.sandbox.policy import Host

ANTHROPIC = ("api.anthropic.com", "platform.claude.com", "console.anthropic.com", "claude.ai")
OPENAI = ("api.openai.com", "auth.openai.com", "chatgpt.com")
_VERTEX = ("aiplatform.googleapis.com", "*-aiplatform.googleapis.com", "oauth2.googleapis.com")
GOOGLE = (*_VERTEX, "generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com")

# Each provider's hosts, by the prefix of its environment variables.
_BY_VARIABLE = {
    "ANTHROPIC_": ANTHROPIC,
    "OPENAI_": OPENAI,
    "GEMINI_API": GOOGLE,
    "CLAUDE_CODE_USE_VERTEX": _VERTEX,
    "OPENROUTER_": ("openrouter.ai",),
    "DEEPSEEK_": ("api.deepseek.com",),
    "XAI_": ("api.x.ai",),
    "GROQ_": ("api.groq.com",),
    "MISTRAL_": ("api.mistral.ai",),
}
# For the agents that can log in to any of them.
COMMON = tuple(name for names in _BY_VARIABLE.values() for name in names)

_BEDROCK = ("bedrock-runtime", "bedrock", "sts")
_BASE_URL = r"""(?i)(?:base.?url|api.?base)["' ]*[:=]["' ]*(https?://[^\s"']+)"""


def provider(name: str) -> Host:
    """Allow a provider's host, even at a private address, to which a company's DNS may lead."""
    return Host(name, 443, may_be_private="*" not in name)


def named_by(env: Mapping[str, str]) -> Iterator[Host]:
    """Yield the hosts of each provider whose key or switch is among these variables."""
    for start, names in _BY_VARIABLE.items():
        if any(name.startswith(start) for name in env):
            yield from map(provider, names)
    if env.get("CLAUDE_CODE_USE_BEDROCK"):
        region = env.get("AWS_REGION", "us-east-1")
        yield from (Host(f"{name}.{region}.amazonaws.com") for name in _BEDROCK)
    if resource := env.get("ANTHROPIC_FOUNDRY_RESOURCE"):
        yield Host(f"{resource.lower()}.services.ai.azure.com")


def base_urls(files: Iterable[Path], arguments: Iterable[str]) -> Iterator[Host]:
    """Yield the host of each base URL in the user's settings files, or in a lane's `args`."""
    texts = list(arguments)
    for file in files:
        with suppress(OSError):
            texts.append(file.read_text(errors="replace"))
    for text in texts:
        for url in re.findall(_BASE_URL, re.sub(r"(?m)^[ \t]*(#|//).*", "", text)):
            yield from hosts.in_urls(url)
