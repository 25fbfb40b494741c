"""A Hermes plugin that prints the events which Hermes does not.

This file is copied into Hermes's home and runs in its Python, so it cannot import our modules.
"""

import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any

READ_ONLY_TOOLSET = "read"
HELD_PYTHONPATH = "KANPROOF_PYTHONPATH"


def register(context: Any) -> None:
    if HELD_PYTHONPATH in os.environ:
        os.environ["PYTHONPATH"] = os.environ.pop(HELD_PYTHONPATH)
    # Its own `file` toolset reads and writes.
    import_module("toolsets").create_custom_toolset(
        READ_ONLY_TOOLSET, "Read and search files", tools=["read_file", "search_files"]
    )
    _report_events(context)


def _report_events(context: Any) -> None:
    # Hermes prints the model's last words bare, so real events carry a key that it has not seen.
    key = Path(__file__).with_name("key").read_text()
    output = os.fdopen(os.dup(1), "w")  # Hermes redirects sys.stdout around tools

    def emit(kind: str, **facts: object) -> None:
        output.write("\n" + json.dumps({"key": key, "type": kind, **facts}, default=str) + "\n")
        output.flush()

    def on_request(session_id: str, **_: object) -> None:
        emit("request", session=session_id)

    def on_answer(usage: dict[str, Any] | None, assistant_message: Any, **call: Any) -> None:
        last = not assistant_message.tool_calls
        text = assistant_message.content
        emit("answer", text=text, last=last, usage=usage, cost=_cost(usage, call))

    def on_error(status_code: int | None, reason: str, error: dict[str, str], **_: object) -> None:
        emit("error", status=status_code, reason=reason, message=error["message"])

    def on_tool(tool_name: str, args: object, result: object, status: str, **_: object) -> None:
        emit("tool", tool=tool_name, arguments=args, result=result, failed=status != "ok")

    context.register_hook("pre_api_request", on_request)
    context.register_hook("post_api_request", on_answer)
    context.register_hook("api_request_error", on_error)
    context.register_hook("post_tool_call", on_tool)


def _cost(usage: dict[str, Any] | None, call: dict[str, Any]) -> float | None:
    if usage is None:
        return None
    pricing = import_module("agent.usage_pricing")
    kinds = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    tokens = pricing.CanonicalUsage(**{kind: usage[kind] for kind in kinds})
    estimate = pricing.estimate_usage_cost(
        call["model"], tokens, provider=call["provider"], base_url=call["base_url"]
    )
    return None if estimate.amount_usd is None else float(estimate.amount_usd)
