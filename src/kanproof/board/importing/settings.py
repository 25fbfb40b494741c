"""A Hermes profile's config.yaml. Only its time zone comes over; the rest gets advice."""

from pathlib import Path
from typing import Any

import yaml

from kanproof.board.importing.notes import Notes
from kanproof.board.importing.rows import as_text
from kanproof.inputs.files import read_text
from kanproof.inputs.hermes_settings import advice
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import CONFIG_BYTES
from kanproof.model.zones import zone_name

_FILE = "config.yaml"


def zone_of(folder: Path, notes: Notes) -> str:
    written = _read(folder, notes).get("timezone")
    try:
        return zone_name(as_text(written) if written else None)
    except InvalidInput as fault:
        notes.add(folder / _FILE, f"Its jobs follow this machine's time zone. {fault}")
        return zone_name(None)


def advise(folder: Path, notes: Notes) -> None:
    table = _read(folder, notes).get("kanban")
    for key in map(as_text, table if isinstance(table, dict) else ()):
        notes.add(folder / _FILE, f"kanban.{key} {advice(key) or 'is not read by Kanproof.'}")


def _read(folder: Path, notes: Notes) -> dict[str, Any]:
    path = folder / _FILE
    try:
        settings = yaml.safe_load(read_text(path, CONFIG_BYTES)) if path.is_file() else None
    except (InvalidInput, yaml.YAMLError, ValueError):  # the last is for an impossible date
        notes.add(path, "It cannot be read, so jobs follow this machine's time zone.")
        return {}
    return settings if isinstance(settings, dict) else {}
