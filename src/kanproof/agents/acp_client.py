"""Takes an ACP agent through one turn, and prints what happens for `AcpSession` to read."""

import asyncio
import json
import os
import re
import signal
import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any, cast

import acp
import msgspec
from acp import schema
from pydantic import ValidationError

from kanproof.agents.acp import EXIT_SECONDS, Turn
from kanproof.agents.events import Event
from kanproof.agents.launching import NAME, START_SECONDS
from kanproof.model.limits import MIB
from kanproof.model.text import one_line

START_LIMIT = 2 * START_SECONDS  # for all that comes before the prompt
MAX_LINE_BYTES = 32 * MIB
MAX_LINES = 2_000_000  # a line for each word that a model can write in several hours
MAX_BYTES = 2048 * MIB
MAX_STRAY_LINES = 1000  # on stdout, such as a banner
MAX_REQUESTS = 20_000
_CALLS_KEPT = 1000

_LOGIN_NEEDED = -32000
_UNATTENDED_LOGIN = re.compile(r"api.?key|^cursor_login$")  # the others open a browser
_STOP_REASONS = {
    "max_tokens": "The model reached its limit of tokens.",
    "max_turn_requests": "The agent reached its limit of requests for one turn.",
    "refusal": "The model refused to go on.",
    "cancelled": "The agent cancelled its turn.",
}


class AgentFault(Exception):
    """The turn cannot go on."""


class _Error(msgspec.Struct):
    code: int
    message: str


class _Message(msgspec.Struct):
    method: str | None = None
    error: _Error | None = None


def emit(event: Event) -> None:
    line = json.dumps(event, ensure_ascii=False) + "\n"
    sys.stdout.buffer.write(line.encode(errors="replace"))
    sys.stdout.buffer.flush()


class Pipes:
    """The library's `Transport`. Its own has no limits, and passes over a broken message."""

    def __init__(self, process: asyncio.subprocess.Process, client: "Client") -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._client = client
        self._lines = self._bytes = self._strays = self._requests = 0
        self.fault: AgentFault | None = None
        self.last_heard = time.monotonic()
        self.last_printed: deque[str] = deque(maxlen=3)

    async def send(self, message: Event) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(json.dumps(message).encode() + b"\n")

    async def close(self) -> None:
        self._stdin.close()

    async def receive(self) -> Event | None:
        try:
            while line := await self._read_line(self._stdout):
                self.last_heard = time.monotonic()
                match self._parse(line):
                    # Passed on at once, so that they keep their order and none piles up.
                    case {"method": "session/update", "params": {"update": dict(update)}}:
                        self._client.on_update(update)
                    case {"id": _, "result": {"usage": tokens}} as message:
                        self._client.tokens = tokens  # a draft field, which the library drops
                        return message
                    case {"id": _} as message:
                        self._requests += 1
                        _limit(self._requests, MAX_REQUESTS, "requests")
                        return message
        except AgentFault as fault:
            self.fault = fault
        return None

    async def relay_stderr(self) -> None:
        try:
            while line := await self._read_line(self._stderr):
                self._print(line)
        except AgentFault as fault:
            self.fault = fault

    async def _read_line(self, stream: asyncio.StreamReader) -> str:
        try:
            line = await stream.readline()
        except ValueError:
            raise AgentFault(f"The agent sent a line of over {MAX_LINE_BYTES:,} bytes.") from None
        self._lines, self._bytes = self._lines + 1, self._bytes + len(line)
        _limit(self._lines, MAX_LINES, "lines")
        _limit(self._bytes, MAX_BYTES, "bytes")
        return line.decode(errors="replace")

    def _parse(self, line: str) -> Event | None:
        if not (line.lstrip().startswith("{") and '"jsonrpc"' in line):
            self._print(line)
            self._strays += bool(line.strip())
            _limit(self._strays, MAX_STRAY_LINES, "lines that are not ACP")
            return None
        try:
            message: Event = json.loads(line)
            msgspec.convert(message, _Message)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            self._print(line)  # it may be the reply that we wait for
            raise AgentFault(f"The agent sent a malformed message: {error}") from None
        return message

    def _print(self, line: str) -> None:
        if line := line.rstrip():
            emit({"printed": line})
            if not line[0].isspace():  # as the frames of a stack trace are
                self.last_printed.append(line[:1000])


def _limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise AgentFault(f"The agent sent over {limit:,} {what} in one turn.")


class Client:
    """Offers the agent no files and no terminal, so it uses its own, inside the sandbox."""

    def __init__(self, turn: Turn, process: asyncio.subprocess.Process) -> None:
        self.turn = turn
        self.pipes = Pipes(process, self)
        self.agent = acp.connect_to_agent(cast(acp.Client, self), self.pipes)
        self.step = "initialize"
        self.session_id = ""
        self.is_cancelled = False
        self.tokens: object = None
        self._calls: dict[str, tuple[object, object]] = {}  # name and kind, as first announced

    def on_update(self, update: Event) -> None:
        if self.step != "session/prompt":  # loading a session replays all of it
            return
        if update.get("sessionUpdate") == "tool_call":
            name = update.get("name") or update.get("title")
            self._calls[str(update.get("toolCallId"))] = (str(name)[:200], update.get("kind"))
            if len(self._calls) > _CALLS_KEPT:
                del self._calls[next(iter(self._calls))]
        emit({"sessionUpdate": None} | update)

    async def request_permission(
        self, options: list[schema.PermissionOption], tool_call: schema.ToolCallUpdate, **_: Any
    ) -> schema.RequestPermissionResponse:
        if tool_call.raw_input:  # some give it nowhere else
            known = {"toolCallId": tool_call.tool_call_id, "rawInput": tool_call.raw_input}
            emit({"sessionUpdate": "tool_call_update", **known})
        name, kind = self._calls.get(tool_call.tool_call_id, (None, None))
        name, kind = name or tool_call.name or tool_call.title, tool_call.kind or kind or "other"
        if self._allows(str(name), kind):
            wanted = ("allow_once", "allow_always")
        else:
            wanted = ("reject_once", "reject_always")
            emit({"note": f"Refused, as this lane has no `{kind}` tools: {name}"})
        chosen = [option for each in wanted for option in options if option.kind == each]
        if self.is_cancelled or not chosen:
            return schema.RequestPermissionResponse(
                outcome=schema.DeniedOutcome(outcome="cancelled")
            )
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen[0].option_id)
        )

    def _allows(self, name: str, kind: object) -> bool:
        """A command's title is the model's own text, so only `other` can be a tool of the board."""
        if self.turn.allowed_kinds is None or kind in self.turn.allowed_kinds:
            return True
        words = re.sub(r"[\W_]+", "_", name.lower()) + "_"
        tool = re.sub(rf"^(mcp_)?{NAME}_", "", words)
        return kind == "other" and any(tool.startswith(f"{it}_") for it in self.turn.board_tools)

    async def take_turn(self) -> None:
        try:
            async with asyncio.timeout(START_LIMIT):
                await self._start()
        except TimeoutError:
            raise AgentFault(
                f"The agent did not answer `{self.step}` within {START_LIMIT} seconds. "
                "Check that the lane's command starts it in ACP mode, and that it is logged in."
            ) from None
        self.step = "session/prompt"
        text = schema.TextContentBlock(type="text", text=self.turn.prompt)
        reply = await self.agent.prompt(session_id=self.session_id, prompt=[text])
        if not self.is_cancelled:
            emit({"ended": reply.stop_reason, "usage": self.tokens})
        if reply.stop_reason != "end_turn":
            raise AgentFault(_STOP_REASONS.get(reply.stop_reason, reply.stop_reason))

    async def _start(self) -> None:
        hello = await self.agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        if hello.protocol_version != acp.PROTOCOL_VERSION:
            raise AgentFault(f"The agent speaks version {hello.protocol_version} of ACP, not 1.")
        try:
            session = await self._open_session(hello)
        except acp.RequestError as error:
            ways = [way.id for way in hello.auth_methods or () if _UNATTENDED_LOGIN.search(way.id)]
            if error.code != _LOGIN_NEEDED or not ways:
                raise
            self.step = "authenticate"
            try:
                await self.agent.authenticate(method_id=ways[0])
            except acp.RequestError:
                raise error from None
            session = await self._open_session(hello)
        emit({"conversation": self.session_id})
        await self._configure(session)

    async def _open_session(self, hello: schema.InitializeResponse) -> Any:
        turn, can = self.turn, hello.agent_capabilities or schema.AgentCapabilities()
        place: dict[str, Any] = {"cwd": os.getcwd(), "mcp_servers": []}
        if turn.server:
            env = [schema.EnvVariable(name=k, value=v) for k, v in turn.server_env.items()]
            command, *args = turn.server
            server = schema.McpServerStdio(name=NAME, command=command, args=args, env=env)
            place["mcp_servers"] = [server]
        resumes = can.session_capabilities and can.session_capabilities.resume is not None
        if turn.resume and (resumes or can.load_session):
            self.step = "session/resume" if resumes else "session/load"
            self.session_id = turn.resume
            reopen = self.agent.resume_session if resumes else self.agent.load_session
            with suppress(acp.RequestError):  # it is gone, so start from the card
                return await reopen(session_id=turn.resume, **place)
        self.step = "session/new"
        session = await self.agent.new_session(**place)
        self.session_id = session.session_id
        return session

    async def _configure(self, session: Any) -> None:
        modes = [mode.id for mode in session.modes.available_modes] if session.modes else []
        if "default" in modes:  # in another it may only plan, never ask, or ask a model
            self.step = "session/set_mode"
            await self.agent.set_session_mode(session_id=self.session_id, mode_id="default")
        if not (model := self.turn.model):
            return
        option = next((it for it in session.config_options or () if it.category == "model"), None)
        if option is None:
            raise AgentFault("The agent offers no choice of `model`. Name it in the lane's `args`.")
        offers = [it for group in option.options for it in getattr(group, "options", [group])]
        value = next((it.value for it in offers if model in (it.value, it.name)), model)
        self.step = "session/set_config_option"
        try:
            await self.agent.set_config_option(
                session_id=self.session_id, config_id=option.id, value=value
            )
        except acp.RequestError as error:
            known = one_line(", ".join(it.value for it in offers), 150)
            why = f"The agent refused the model {model}. It offers: {known}. It said: {error}"
            raise AgentFault(why) from None


async def run(turn: Turn) -> int:
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *turn.argv, stdin=pipe, stdout=pipe, stderr=pipe, limit=MAX_LINE_BYTES
        )
    except OSError as refusal:
        emit({"error": f"{turn.argv[0]} could not be started: {refusal.strerror}."})
        return 1
    client = Client(turn, process)
    pipes = client.pipes
    stderr = asyncio.create_task(pipes.relay_stderr())
    work = asyncio.create_task(client.take_turn())
    # Not `process.wait()`, which also waits for any child that has the agent's pipes.
    while not (work.done() or stopped.is_set() or pipes.fault) and process.returncode is None:
        await asyncio.wait([work], timeout=0.2)
    silence = int(time.monotonic() - pipes.last_heard)
    if stopped.is_set() and not work.done() and client.step == "session/prompt":
        client.is_cancelled = True
        with suppress(ConnectionError):
            await client.agent.cancel(session_id=client.session_id)
    if not pipes.fault:
        await asyncio.wait([work], timeout=EXIT_SECONDS)
    error = work.exception() if work.done() else ConnectionError()
    work.cancel()
    await client.agent.close()  # the end of its input tells it to save the conversation and exit
    await asyncio.wait([stderr], timeout=0 if pipes.fault else EXIT_SECONDS)
    if error is None:
        if failure := turn.journal and _last_failure(turn.journal.replace("{}", client.session_id)):
            emit(failure)
        return int(bool(failure))
    if stopped.is_set():
        emit({"error": f"The agent was in `{client.step}`, and silent for {silence} seconds."})
    else:
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 0.5)
        emit(_describe(pipes.fault or error, client, process.returncode))
    return 1


def _last_failure(journal: str) -> Event | None:
    """The error that ended Copilot's turn. Over ACP it is plain speech, and the turn ends well."""
    failure, said = None, ""
    with suppress(OSError, ValueError), open(journal, "rb") as lines:
        for line in lines:
            match json.loads(line):
                case {"type": "user.message"}:
                    failure, said = None, ""
                case {"type": "assistant.message", "data": {"content": str(words)}}:
                    failure, said = None, words or said
                case {"type": "session.error", "data": {"message": str(message)} as error}:
                    status = error.get("statusCode", 0)
                    failure = {"error": message, "code": status, "last_said": said}
    return failure


def _describe(error: BaseException, client: Client, status: int | None) -> Event:
    match error:
        case acp.RequestError():
            data = error.data
            if isinstance(data, dict):  # its ways of logging in are for an editor to offer
                data = data.get("details") or {k: v for k, v in data.items() if k != "authMethods"}
            details = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
            return {"error": f"{error}: {details}" if data else str(error), "code": error.code}
        case ValidationError():
            first = error.errors()[0]
            what = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            return {"error": f"The agent's reply to `{client.step}` is malformed. {what}"}
        case ConnectionError():
            how = f"exited with status {status}" if status is not None else "closed its output"
            said = " ".join(client.pipes.last_printed)
            return {"error": f"The agent {how} before it answered `{client.step}`. {said}".strip()}
    return {"error": str(error)}


if __name__ == "__main__":
    loop = asyncio.new_event_loop()
    # Tasks may still be reading, and the keeper ends whatever is left of the agent.
    os._exit(loop.run_until_complete(run(msgspec.json.decode(sys.stdin.buffer.read(), type=Turn))))
