import re
from pathlib import Path

from kanproof.inputs.config import load_config
from kanproof.inputs.plans import read_plan
from kanproof.model.settings import Landing, Lane

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language, path):
    text = (DOCS / page).read_text("utf-8")
    path.write_text(re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1])
    return path


def test_the_manuals_examples_read_as_it_says(tmp_path):
    config = load_config(example("configuration.md", "toml", tmp_path / "kanproof.toml"))
    assert (config.default_lane, config.warnings) == ("builder", ())

    tasks = read_plan(example("plans.md", "markdown", tmp_path / "TODO.md"))
    assert [entry.key for entry in tasks.entries] == ["Parse ISO dates", "Parse durations"]

    (tmp_path / "specs").mkdir()
    (tmp_path / "specs/lexer.md").write_text("Tokens.")
    lexer, parser = read_plan(example("plans.md", "toml", tmp_path / "plan.toml")).entries
    assert (lexer.draft.body, parser.draft.parents) == ("Tokens.", [lexer.key])


def test_the_manual_names_every_setting_of_a_lane():
    page = (DOCS / "configuration.md").read_text("utf-8")
    assert [key for key in Lane.__struct_fields__ if f"| `{key}` |" not in page] == ["name"]


def test_the_manual_names_every_setting_for_landing(tmp_path):
    pages = "".join((DOCS / name).read_text("utf-8") for name in ("configuration.md", "forges.md"))
    assert [key for key in Landing.__struct_fields__ if f"`{key}`" not in pages] == []
    config = load_config(example("forges.md", "toml", tmp_path / "kanproof.toml"))
    assert (config.landing.remote, config.warnings) == ("origin", ())
