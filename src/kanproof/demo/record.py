"""What the night left behind, read back for the checks."""

from typing import Any

from msgspec import Struct

from kanproof.api import Client
from kanproof.demo.cast import PARTS
from kanproof.demo.receiver import Telemetry
from kanproof.demo.stage import BASE, Stage
from kanproof.repo.git import Git


class Story(Struct, frozen=True):
    """One card, as `show --json` gives it."""

    task: dict[str, Any]
    runs: list[dict[str, Any]]
    events: list[dict[str, Any]]

    def had(self, event: str) -> bool:
        return any(found["kind"] == event for found in self.events)

    def every_run(self, **facts: object) -> bool:
        return bool(self.runs) and all(facts.items() <= run.items() for run in self.runs)


class Record(Struct, frozen=True):
    stories: dict[str, Story]  # by the key of each part
    base_files: dict[str, str]  # as git has them, whatever the board says
    telemetry: Telemetry

    def trace_ids(self, key: str) -> list[str]:
        card_id = self.stories[key].task["id"]
        own = (span for span in self.telemetry.spans if card_id in span.attributes.values())
        return list(dict.fromkeys(span.trace_id for span in own))


def read_record(stage: Stage, client: Client, telemetry: Telemetry) -> Record:
    shown = {part.key: client.call("show", task_id=part.key) for part in PARTS}
    git = Git(stage.repo)
    names = git.fields("ls-tree", "-rz", "--name-only", BASE)
    return Record(
        stories={key: Story(it["task"], it["runs"], it["events"]) for key, it in shown.items()},
        base_files={name: git.run("show", f"{BASE}:{name}") for name in names},
        telemetry=telemetry,
    )
