"""Hermes's options, settings, variables and events that Kanproof lacks, and what to use instead.

A short command imports this only when it fails to parse, or finds one of Hermes's variables.
"""

from collections.abc import Iterable, Iterator

from kanproof.model.cards import Card
from kanproof.model.errors import InvalidInput
from kanproof.model.settings import Lane

_AS_WHOM = "Set KANPROOF_USER to act under another name. A profile's work goes to a lane."
_PROVIDER = "A lane's agent decides the provider, so assign the card to a lane that uses it."
_BY_URL = "A subscription only sends messages, and its URL says where. Leave this out."
_NO_HOOKS = "Kanproof runs no hooks, so there is nothing to accept. Leave this out."
_VERDICT = "Use `kanproof review ID --approve`, or `kanproof request-changes ID REASON`."
_CHECKS = "Checks run as a card lands: see `create --check`, and `kanproof audit --rerun`."

_ANYWHERE = {"-p": _AS_WHOM, "--profile": _AS_WHOM, "--accept-hooks": _NO_HOOKS}
_BY_VERB = {
    "": {  # in place of a verb
        "worker-lanes": "Use `kanproof lanes`.",
        "progress": "Use `kanproof show ID`, `kanproof tail ID` or `kanproof report`.",
        "plan-review": "Use `create --reviewer LANE`, or `kanproof request-review`.",
        "verify": _CHECKS,
        "acceptance": _CHECKS,
        "advance-acceptance": _CHECKS,
    },
    "create": {
        "--provider": _PROVIDER,
        "--scheduled-at": "Create it with --triage, then `kanproof schedule ID --at TIME`.",
        "--completion-contract": 'With `forge = "github"` under [landing], each code card lands '
        "by a pull request whose checks have passed.",
    },
    "set-model": {"--provider": _PROVIDER},
    "review": {"approve": _VERDICT, "request-changes": _VERDICT},
    "swarm": {"--workers": "Give --worker LANE:TITLE once for each."},
    "notify-subscribe": {"--chat-type": _BY_URL, "--delivery-mode": _BY_URL},
}

_STATE = "Set KANPROOF_HOME to move Kanproof's files"
_OWN_RUN = "Name the card; only a worker that Kanproof started has one of its own"
VARIABLES = {
    "HERMES_KANBAN_HOME": f"{_STATE}; `kanproof import hermes PATH` brings a board over.",
    "HERMES_KANBAN_WORKSPACES_ROOT": f"{_STATE}, or give a card --workspace dir:PATH.",
    "HERMES_KANBAN_ATTACHMENTS_ROOT": f"{_STATE}.",
    "HERMES_KANBAN_TASK": f"{_OWN_RUN}.",
    "HERMES_KANBAN_RUN_ID": f"{_OWN_RUN}, and is fenced by its run.",
    "HERMES_KANBAN_CRASH_GRACE_SECONDS": "A supervisor sees its worker exit, so none is needed.",
    "HERMES_KANBAN_RATE_LIMIT_COOLDOWN_SECONDS": "A lane pauses itself; see `kanproof lanes`.",
    "HERMES_KANBAN_BUSY_TIMEOUT_MS": "The wait for a busy board is fixed.",
    "HERMES_KANBAN_DISPATCH_IN_GATEWAY": "`kanproof daemon` or `kanproof serve` dispatches.",
    "HERMES_KANBAN_NOTIFY_IN_GATEWAY": "`kanproof daemon` or `kanproof serve` notifies.",
    "HERMES_KANBAN_STOP_NUDGE": "`create --goal` starts an agent again that stops too soon.",
    "HERMES_KANBAN_SPECIFY_MAX_TOKENS": "Set `budget_usd` on the orchestrator's lane.",
    "HERMES_KANBAN_API_SECRET": "`kanproof serve` makes its own tokens.",
    "HERMES_BIN": "Put `hermes` on PATH, or give the lane a `command`.",
}

_ONE_RUN = "A supervisor holds its run for as long as it lives; see `heartbeat` and `stale`."
EVENTS = {
    "block_loop_detected": "A card stays `blocked`; `kanproof diagnostics` finds those that cycle.",
    "claim_extended": _ONE_RUN,
    "reclaim_deferred": _ONE_RUN,
    "claim_rejected": "A card with an open parent is never ready; see `dependency_wait`.",
    "respawn_guarded": "See `lane_paused`.",
    "tip_scratch_workspace": "A scratch workspace lasts until its card is `archived`.",
    "reprioritized": "See `edited`.",
    "status": "Each move's event has `from_status` and `to_status`.",
    "reconciled": "See `stale`.",
    "pr_acceptance": "See `landed`.",
}

_MAX_PARALLEL = "Set `max_parallel` at the top of kanproof.toml."
_DAEMON = "`kanproof daemon` or `kanproof serve` dispatches and notifies."
_LOGS = "Each run has a log of its own, and `kanproof gc` removes old ones."
_DECOMPOSE = "`kanproof decompose --all` splits the cards in triage."
_SETTINGS = {  # the keys under `kanban:` in config.yaml
    "dispatch_in_gateway": _DAEMON,
    "notify_in_gateway": _DAEMON,
    "dispatch_interval_seconds": "A change starts a pass at once; see `daemon --interval`.",
    "failure_limit": "Set a lane's `max_retries`, or give the dispatcher --failure-limit.",
    "dispatch_stale_timeout_seconds": "Set a lane's `max_runtime`.",
    "max_spawn": _MAX_PARALLEL,
    "max_in_progress": _MAX_PARALLEL,
    "max_in_progress_per_profile": "Set `max_parallel` in each lane.",
    "default_assignee": "Set `default_lane` at the top of kanproof.toml.",
    "worker_log_rotate_bytes": _LOGS,
    "worker_log_backup_count": _LOGS,
    "auto_decompose": _DECOMPOSE,
    "auto_decompose_per_tick": _DECOMPOSE,
    "orchestrator_profile": 'Give a lane `role = "orchestrator"`.',
    "auto_promote_children": "Pieces are queued; `kanproof lanes pause` holds them back.",
    "auto_subscribe_on_create": "`urls` under [notify] is told about every card.",
    "diagnostics": "The thresholds are fixed; `kanproof diagnostics --severity` narrows the list.",
    "review_dispatch": "A card's --reviewer lane reviews it; with none, a person does.",
    "reconcile_orphans": "Every pass rescues lost runs.",
    "done_sub_retention_days": "`kanproof notify-unsubscribe` ends a subscription.",
    "default_workdir": "Use `kanproof boards set-default-workdir`, or a [landing] table.",
    "worker_lanes": "Write a [lanes.NAME] table for each.",
    "acceptance_checks": "Set `checks` under [landing].",
}


def setting_advice(key: str, value: object = None) -> str | None:
    """Worded to follow the key's name. None if Hermes has no such key."""
    if key == "kanban" and isinstance(value, dict):
        each = "".join(f"\n- {name}: {_SETTINGS[name]}" for name in value if name in _SETTINGS)
        return f"is Hermes's table, which Kanproof does not read.{each}"
    return f"is a setting of Hermes. {_SETTINGS[key]}" if key in _SETTINGS else None


def refuse_words(verb: str, words: Iterable[str]) -> None:
    """Explain a command that did not parse, if it used one of Hermes's words."""
    known = _ANYWHERE | _BY_VERB.get(verb, {})
    for word in words:
        if (name := word.partition("=")[0]) in known:
            raise InvalidInput(f"Kanproof does not take Hermes's '{name}'. {known[name]}") from None


def unread_variables(names: Iterable[str]) -> Iterator[str]:
    return (f"{name} has no effect. {VARIABLES[name]}" for name in names if name in VARIABLES)


def unsent_events(kinds: Iterable[str]) -> Iterator[str]:
    return (f"No event here is a '{kind}'. {EVENTS[kind]}" for kind in kinds if kind in EVENTS)


def worker_variables(card: Card, lane: Lane) -> dict[str, str]:
    """What Hermes gives a worker, other than the variables that have a KANPROOF_ equivalent."""
    variables = {
        "HERMES_TENANT": card.tenant,
        # To the Hermes agent, a profile is a home folder, which a lane is not.
        "HERMES_PROFILE": None if lane.agent == "hermes" else lane.name,
        "HERMES_KANBAN_GOAL_MODE": "1" if card.goal_mode else None,
        "HERMES_KANBAN_GOAL_MAX_TURNS": card.goal_max_turns,
    }
    return {name: str(value) for name, value in variables.items() if value}
