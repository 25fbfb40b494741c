"""An ACP agent for what no real one does on request. Its argument is its turn, as Python."""

import json
import os
import subprocess
import sys
import time


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def read():
    return json.loads(sys.stdin.readline() or sys.exit())


def update(kind, /, **fields):
    body = {"sessionUpdate": kind, **fields}
    send(method="session/update", params={"sessionId": "s1", "update": body})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def cost(amount, currency="USD"):
    update("usage_update", used=1, size=9, cost={"amount": amount, "currency": currency})


def ask(title, kind):
    update("tool_call", toolCallId=title, title=title, kind=kind)
    kinds = ("allow_always", "allow_once", "reject_always", "reject_once")
    options = [{"optionId": f"<{each}>", "name": each, "kind": each} for each in kinds]
    params = {"sessionId": "s1", "toolCall": {"toolCallId": title}, "options": options}
    send(id=title, method="session/request_permission", params=params)
    say(f"{title}: {read()['result']['outcome']['optionId']}")


def end(reason="end_turn", **more):
    send(id=request["id"], result={"stopReason": reason, **more})


def fail(code, message, **more):
    send(id=request["id"], error={"code": code, "message": message, **more})


def hang():
    """TERM would end it first, if that came too."""
    method = read()["method"]
    time.sleep(0.3)
    say(f"Then came {method}.")
    end("cancelled")


MODELS = {"id": "m", "name": "Model", "category": "model", "type": "select", "currentValue": "a"}
MODELS["options"] = [{"value": "a", "name": "Small"}, {"value": "b", "name": "Large"}]
model = "a"

while True:
    request = read()
    params, result = request.get("params"), {"configOptions": [MODELS]}
    match request["method"]:
        case "initialize":
            result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
        case "session/load" if params["sessionId"] != "s1":
            fail(-32002, "Resource not found")
            continue
        case "session/new" | "session/load":
            say("Replayed.")
            result["sessionId"] = "s1"
            for variable in params["mcpServers"][0]["env"]:
                if variable["name"] == "KANPROOF_MCP_MARK":
                    open(variable["value"], "w").close()
        case "session/set_config_option":
            model = params["value"]
            if model not in ("a", "b"):
                fail(-32602, "Invalid params")
                continue
        case "session/prompt":
            exec(sys.argv[1], globals() | {"os": os, "subprocess": subprocess, "time": time})
            continue
    send(id=request["id"], result=result)
