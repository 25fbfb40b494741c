"""An agent's system prompt: the rules for its role, followed by its skills."""

from collections.abc import Collection, Sequence
from pathlib import Path
from string import Template

from msgspec import Struct

from kanproof.board.card_options import known_skills
from kanproof.config.values import read_text
from kanproof.model.errors import InvalidInput, LimitExceeded
from kanproof.model.limits import SKILL_BYTES, format_size
from kanproof.model.settings import Config, Lane
from kanproof.model.text import one_line
from kanproof.sandbox.policy import real
from kanproof.skills import FILE_NAME, files_at, has_own_folder, is_path, name_of, unknown

# What each $word in a guide stands for: a tool for an agent, a command for any other program.
CALLS = {
    "show": ("kanban_show()", "kanproof show"),
    "heartbeat": ("kanban_heartbeat(note)", "kanproof heartbeat --note TEXT"),
    "comment": ("kanban_comment(body)", "kanproof comment TEXT"),
    "attach": ("kanban_attach(filename, content_base64)", "kanproof attach FILE"),
    "lanes": ("kanban_lanes()", "kanproof lanes"),
    "list": ("kanban_list()", "kanproof list"),
    "create": (
        "kanban_create(title, assignee, body, parents, check, idempotency_key)",
        "kanproof create TITLE --assignee LANE --body TEXT --parent ID --check CMD "
        "--idempotency-key KEY",
    ),
    "scratch": ('workspace_kind="scratch"', "--workspace scratch"),
    "link": ("kanban_link(parent_id, child_id)", "kanproof link PARENT CHILD"),
    "cron": (
        "cronjob(action, schedule, prompt, idempotency_key)",
        "kanproof cron create SCHEDULE PROMPT --idempotency-key KEY",
    ),
    "complete": (
        "kanban_complete(summary, metadata, created_cards, created_artifacts)",
        "kanproof complete --summary TEXT --metadata JSON --created-card ID --artifact KIND:ID",
    ),
    "block": ("kanban_block(reason)", "kanproof block REASON"),
    "no_change": (
        "kanban_complete(summary, no_change=true)",
        "kanproof complete --no-change --summary TEXT",
    ),
    "needs": ("kanban_block(reason, needs)", "kanproof block REASON --needs ID"),
    "approve": (
        "kanban_review(approve=true, score, feedback)",
        "kanproof review --approve --score X --feedback TEXT",
    ),
    "reject": (
        "kanban_review(approve=false, score, feedback)",
        "kanproof review --reject --score X --feedback TEXT",
    ),
    "rate": ("kanban_rate(rating, reasons)", "kanproof rate RATING --reasons TEXT"),
    "codex": (
        "codex_lane(action, prompt, acceptance, paths)",
        "kanproof codex-lane ACTION --prompt TEXT --acceptance TEXT --path GLOB",
    ),
}
_MEANS = (
    "You reach the board through the tools named below, which the MCP server `board` provides.",
    "You reach the board through the `kanproof` command. A card's id defaults to your own.",
)


class Guide(Struct, frozen=True):
    text: str
    folders: list[Path]  # of skills, whose other files the agent may need to read
    warnings: list[str]  # for the person


def rules_for(lane: Lane, tools: Collection[str] = ()) -> str:
    rules = section("rater" if "kanban_rate" in tools else lane.role, lane)
    return f"{rules}\n{section('codex-lane', lane)}" if "codex_lane" in tools else rules


def section(name: str, lane: Lane, **facts: object) -> str:
    """Render one file in guides/, naming tools for an agent and commands for a program."""
    form = 1 if lane.command else 0
    calls = {word: f"`{forms[form]}`" for word, forms in CALLS.items()}
    template = Path(__file__).with_name("guides").joinpath(f"{name}.md").read_text(encoding="utf-8")
    return Template(template).substitute(calls, means=_MEANS[form], **facts)


def guide_for(
    config: Config, lane: Lane, card_skills: Sequence[str] = (), tools: Collection[str] = ()
) -> Guide:
    """Build the system prompt. Raise if a skill's file is unusable, as the run needs it."""
    files, missing = _find_skills(config, [*lane.skills, *card_skills])
    for file in files:
        _check_not_planted(config, file)
    skills = "".join([*map(_skill_section, files), *map(_missing_skill_section, missing)])
    if len(skills.encode()) > SKILL_BYTES:
        names = one_line(", ".join([*map(name_of, files), *missing]), 200)
        raise LimitExceeded(
            f"The skills ({names}) come to more than the limit of {format_size(SKILL_BYTES)}. "
            "List fewer, or move detail into other files in a skill's folder."
        )
    return Guide(
        text=rules_for(lane, tools) + skills,
        folders=[file.parent for file in files if has_own_folder(file)],
        warnings=[unknown(name, known_skills(config)) for name in missing],
    )


def _find_skills(config: Config, skills: list[str]) -> tuple[list[Path], list[str]]:
    """Return the skills' files, and the names that match no file."""
    files, missing, named = [], [], known_skills(config) if skills else {}
    for skill in dict.fromkeys(skills):
        if is_path(skill):
            if not (found := files_at(Path(skill))):
                raise InvalidInput(f"{skill} holds no skill. Put a {FILE_NAME} in it.")
            files += found
        elif skill.lower() in named:
            files.append(named[skill.lower()])
        else:
            missing.append(skill)
    return list(dict.fromkeys(files)), missing


def _check_not_planted(config: Config, file: Path) -> None:
    """Workers land files in the repository, and a link there must not lead the host to a secret."""
    target, repos = real(file), (config.repo, config.landing.repo if config.landing else None)
    for repo in map(real, filter(None, repos)):
        is_in_repo = any(real(folder) == repo for folder in file.parents)
        is_own_text = target.is_relative_to(repo) and (
            target.name == file.name or target.suffix == ".md"
        )
        if is_in_repo and not is_own_text:
            raise InvalidInput(
                f"The skill {file} is a link, in your repository, to {target}. "
                "If that is what you meant, list it by that path."
            )


def _skill_section(file: Path) -> str:
    where = f"Its other files are in {file.parent}.\n\n" if _has_other_files(file) else ""
    return f"\n# Skill: {name_of(file)}\n\n{where}{read_text(file, SKILL_BYTES).strip()}\n"


def _has_other_files(file: Path) -> bool:
    return has_own_folder(file) and file.exists() and len([*file.parent.iterdir()]) > 1


def _missing_skill_section(name: str) -> str:
    return (
        f"\n# Skill: {one_line(name)}\n\nThe board has no text for this one. If you have a skill "
        "of that name, use it; if not, say so in your hand-off.\n"
    )
