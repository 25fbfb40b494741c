"""What takes the place of each key under `kanban:` in Hermes's config.yaml."""

_MAX_PARALLEL = "Set `max_parallel` at the top of kanproof.toml."
_DAEMON = "`kanproof daemon` or `kanproof serve` dispatches and notifies."
_LOGS = "Each run has a log of its own, and `kanproof gc` removes old ones."
_DECOMPOSE = "`kanproof decompose --all` splits the cards in triage."
_INSTEAD = {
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


def advice(key: str, value: object = None) -> str | None:
    """Worded to follow the key's name. None if Hermes has no such key."""
    if key == "kanban" and isinstance(value, dict):
        each = "".join(f"\n- {name}: {_INSTEAD[name]}" for name in value if name in _INSTEAD)
        return f"is Hermes's table, which Kanproof does not read.{each}"
    return f"is a setting of Hermes. {_INSTEAD[key]}" if key in _INSTEAD else None
