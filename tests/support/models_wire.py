"""How each model API spells a request's tools and results, and an answer."""

import json
from uuid import uuid4

# What every answer claims to have used. INPUT leaves out the cached tokens.
INPUT, CACHED, OUTPUT = 100, 20, 10


def for_path(path):
    path = path.partition("?")[0]
    endings = {
        "/messages": Anthropic,
        "/responses": Responses,
        "/chat/completions": Chat,
        "/models/gemini-2.5-pro:streamGenerateContent": Gemini,
        "/v1internal:streamGenerateContent": CodeAssist,
    }
    return next((wire for ending, wire in endings.items() if path.endswith(ending)), None)


def flatten(content):
    if isinstance(content, list):
        return "\n".join(part.get("text", "") for part in content)
    return content


class Wire:
    @classmethod
    def full_name(cls, body, tool):
        endings = (f"board_{tool}", f"board__{tool}", f"board-{tool}")
        return next((name for name in cls.tools(body) if name.endswith(endings)), tool)

    @staticmethod
    def stream(events):
        return "".join(
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in events
        )

    @staticmethod
    def error(status, error):
        return {"error": error}


class Anthropic(Wire):
    @staticmethod
    def tools(body):
        return [tool["name"] for tool in body.get("tools", [])]

    @staticmethod
    def results(body):
        lists = [m["content"] for m in body["messages"] if isinstance(m["content"], list)]
        return [flatten(b["content"]) for bs in lists for b in bs if b["type"] == "tool_result"]

    @staticmethod
    def shell(tools, command):
        return "Bash", {"command": command}

    @classmethod
    def say(cls, text):
        delta = {"type": "text_delta", "text": text}
        return cls.answer({"type": "text", "text": ""}, delta, "end_turn")

    @classmethod
    def call(cls, body, tool, arguments):
        name = cls.full_name(body, tool)
        block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        return cls.answer(block, delta, "tool_use")

    @staticmethod
    def answer(block, delta, stop):
        usage = {"input_tokens": INPUT, "cache_read_input_tokens": CACHED, "output_tokens": OUTPUT}
        message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant"}
        message |= {"model": "claude-sonnet-4-5", "content": [], "usage": usage}
        return [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
            {"type": "message_stop"},
        ]

    @staticmethod
    def error(status, error):
        kind = {401: "authentication_error", 429: "rate_limit_error"}.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, **error}}


class Responses(Wire):
    """Codex's default model has one tool, `exec`, whose JavaScript calls all the others.

    opencode and Hermes also speak this protocol, when they have a ChatGPT login.
    """

    @staticmethod
    def tools(body):
        added = [item for item in body["input"] if item.get("type") == "additional_tools"]
        tools = [tool for holder in (body, *added) for tool in holder.get("tools") or []]
        return [t.get("name", t["type"]) for tool in tools for t in tool.get("tools", [tool])]

    @staticmethod
    def results(body):
        return [
            flatten(i["output"]) for i in body["input"] if i.get("type", "").endswith("_output")
        ]

    @staticmethod
    def shell(tools, command):
        if {"bash", "terminal"} & set(tools):
            return Chat.shell(tools, command)
        return "exec_command", {"cmd": command, "login": False, "yield_time_ms": 30_000}

    @classmethod
    def say(cls, text):
        content = [{"type": "output_text", "text": text}]
        return cls.answer({"type": "message", "role": "assistant", "content": content})

    @classmethod
    def call(cls, body, tool, arguments):
        ours = tool.startswith("kanban_") or tool in ("cronjob", "codex_lane")
        item = {"call_id": f"call_{uuid4().hex}"}
        if "exec" in cls.tools(body):
            name = f"mcp__board__{tool}" if ours else tool
            value = json.dumps(arguments["patch"] if tool == "apply_patch" else arguments)
            code = f'// @exec: {{"yield_time_ms": 120000}}\ntext(await tools.{name}({value}))'
            return cls.answer(item | {"type": "custom_tool_call", "name": "exec", "input": code})
        name = cls.full_name(body, tool)
        item |= {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
        return cls.answer(item | ({"namespace": "mcp__board"} if ours and name == tool else {}))

    @staticmethod
    def answer(item):
        usage = {"input_tokens": INPUT + CACHED, "input_tokens_details": {"cached_tokens": CACHED}}
        usage |= {"output_tokens": OUTPUT, "total_tokens": INPUT + CACHED + OUTPUT}
        response = {"id": f"resp_{uuid4().hex}", "usage": usage}
        item = item | {"id": f"item_{uuid4().hex}", "status": "completed"}
        return [
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": response},
        ]


class Chat(Wire):
    @staticmethod
    def tools(body):
        return [tool["function"]["name"] for tool in body.get("tools") or []]

    @staticmethod
    def results(body):
        return [flatten(m["content"]) for m in body["messages"] if m["role"] == "tool"]

    @staticmethod
    def shell(tools, command):
        if "terminal" in tools:
            return "terminal", {"command": command}
        name = next((name for name in ("Bash", "run_shell_command") if name in tools), "bash")
        return name, {"command": command, "description": "Scripted"}

    @classmethod
    def say(cls, text):
        return cls.answer({"content": text}, "stop")

    @classmethod
    def call(cls, body, tool, arguments):
        function = {"name": cls.full_name(body, tool), "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": f"call_{uuid4().hex}", "type": "function", "function": function}
        return cls.answer({"tool_calls": [call]}, "tool_calls")

    @staticmethod
    def answer(delta, finish):
        usage = {"prompt_tokens": INPUT + CACHED, "completion_tokens": OUTPUT}
        usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
        choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish}
        return [{"id": uuid4().hex, "model": "scripted", "choices": [choice], "usage": usage}]

    @staticmethod
    def stream(events):
        return Wire.stream(events) + "data: [DONE]\n\n"


class Gemini(Wire):
    @staticmethod
    def tools(body):
        groups = body.get("request", body).get("tools", [])
        return [tool["name"] for group in groups for tool in group.get("functionDeclarations", [])]

    @staticmethod
    def results(body):
        parts = [part for turn in body.get("request", body)["contents"] for part in turn["parts"]]
        replies = [p["functionResponse"]["response"] for p in parts if "functionResponse" in p]
        return [reply.get("output") or reply.get("error") or "" for reply in replies]

    @staticmethod
    def shell(tools, command):
        return "run_shell_command", {"command": command}

    @classmethod
    def say(cls, text):
        return cls.answer({"text": text})

    @classmethod
    def call(cls, body, tool, arguments):
        return cls.answer({"functionCall": {"name": cls.full_name(body, tool), "args": arguments}})

    @staticmethod
    def answer(part):
        usage = {"promptTokenCount": INPUT + CACHED, "cachedContentTokenCount": CACHED}
        usage |= {"candidatesTokenCount": OUTPUT, "totalTokenCount": INPUT + CACHED + OUTPUT}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return [{"candidates": [candidate], "usageMetadata": usage}]

    @staticmethod
    def error(status, error):
        name = {401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}.get(status, "INTERNAL")
        return {"error": {"code": status, "status": name, **error}}


class CodeAssist(Gemini):
    """Gemini with a Google login: the same messages, in an envelope."""

    @staticmethod
    def answer(part):
        return [{"response": event} for event in Gemini.answer(part)]
