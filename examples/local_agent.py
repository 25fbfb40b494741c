"""A small agent for a local model, to run as a `command` lane. See docs/local-models.md.

Agent CLIs send many thousands of tokens before the card, and need a model that can call tools. This
sends a few hundred, and has the server hold each reply to a JSON schema. It needs only Python.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

ACTIONS = {
    "run": ["command"],
    "write": ["path", "text"],
    "complete": ["summary"],
    "block": ["question"],
}
# With no examples, since a small model copies them in place of doing the task.
RULES = """You are a programmer with one task. Each reply is one action, in JSON:
- run: run the shell `command`.
- write: replace the file at `path` with `text`, which is the whole file and has no Markdown.
- complete: end the task, with a `summary` of what you did.
- block: ask a person a `question`, if you cannot go on.
Change the code, add a short test, and complete."""
# Cut from the prompt: the board's guide, which RULES replaces; the workspace's path, which a small
# model tries to write to; and the plan's other tasks, which it tries to do.
DISTRACTIONS = re.compile(
    r"\A.*?(?=^# Kanban task )|^(Workspace|Branch): [^\n]*\n|^## The plan\n.*?(?=^## |\Z)",
    re.DOTALL | re.MULTILINE,
)
MOST_REPEATS = 3
OUTPUT_CHARACTERS = 2000
COMMAND_SECONDS = 600


class GaveUp(Exception):
    """The model cannot do this card. That says nothing against the server, or the next card."""


def schema(action: str) -> dict[str, object]:
    fields = {"action": {"const": action}} | {name: {"type": "string"} for name in ACTIONS[action]}
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


def ask(messages: list[dict[str, str]], options: argparse.Namespace) -> str:
    """Return the model's next reply. If the server is at fault, exit 1, which pauses the lane."""
    url = f"{options.url.rstrip('/')}/chat/completions"
    shape = {"name": "action", "schema": {"anyOf": [schema(action) for action in ACTIONS]}}
    body = {
        "model": options.model,
        "messages": messages,
        "max_tokens": options.max_tokens,
        "response_format": {"type": "json_schema", "json_schema": shape},
    }
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("MODEL_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)["choices"][0]["message"]["content"] or ""
    except urllib.error.HTTPError as error:
        why = f"The model's server answered {error.code}: {' '.join(error.read().decode().split())}"
        if error.code == 400 and len(messages) > 2:  # the conversation has outgrown the context
            raise GaveUp(why) from error
        sys.exit(why)
    except (OSError, ValueError, LookupError) as error:
        sys.exit(f"No answer from the model's server at $MODEL_URL: {error}")


def run(*argv: str) -> tuple[int, str]:
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(argv, **quiet, errors="replace", timeout=COMMAND_SECONDS)
    return done.returncode, done.stdout[-OUTPUT_CHARACTERS:]


def act(reply: str) -> str | None:
    """Carry a reply out. Return what to tell the model, or None once the run has ended."""
    match json.loads(reply):
        case {"action": "run", "command": str(command)}:
            status, output = run("sh", "-c", command)
            return f"Exit status {status}.\n{output}"
        case {"action": "write", "path": str(path), "text": str(text)}:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(text, encoding="utf-8")
            return f"Wrote {path}."
        case {"action": "complete", "summary": str(summary)}:
            status, output = run("kanproof", "complete", f"--summary={summary}")
        case {"action": "block", "question": str(question)}:
            status, output = run("kanproof", "block", "--", question)
        case _:
            raise ValueError("it is none of the actions")
    return output if status else None


def work(card: str, options: argparse.Namespace) -> None:
    task = f"{card}\nFiles:\n{run('git', 'ls-files')[1]}"
    messages = [{"role": "system", "content": RULES}, {"role": "user", "content": task}]
    replies: list[str] = []
    for _ in range(options.max_steps):
        replies.append(reply := ask(messages, options))
        print(f"> {reply}", flush=True)
        if replies[-MOST_REPEATS:] == [reply] * MOST_REPEATS:
            raise GaveUp(f"The model gave the same reply {MOST_REPEATS} times in a row.")
        try:
            result = act(reply)
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            result = f"That reply could not be carried out: {error}"
        if result is None:
            return
        print(*(f"  | {line}" for line in result.splitlines()), sep="\n", flush=True)
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": result}]
    raise GaveUp(f"The model had not finished after {options.max_steps} steps.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local")
    parser.add_argument("--max-steps", type=int, default=30)
    parser.add_argument("--max-tokens", type=int, default=2000, help="in one reply")
    options = parser.parse_args()
    options.url = os.environ.get("MODEL_URL") or sys.exit("MODEL_URL is not set.")
    try:
        work(re.sub(DISTRACTIONS, "", sys.stdin.read()), options)
    except GaveUp as why:
        print(why)  # an exit with no hand-in fails the run, and this is quoted as the reason


if __name__ == "__main__":
    main()
