"""Tab completion, in the real shells."""

import os
import pty
import select
import subprocess
import sys

import pytest

from kanproof.cli import parsing, verbs
from kanproof.cli.completion import parser_for
from tests.support.programs import require
from tests.support.project import cli, create

START = {
    "bash": (["--norc", "-i"], 'eval "$(kanproof completion bash)"'),
    "zsh": (
        ["-f", "-i"],
        'bindkey -e; autoload -U compinit; compinit -Du; eval "$(kanproof completion zsh)"',
    ),
}


def typed_into(shell, lines):
    """What each line has become after a Tab, as the command that it then runs would see it."""
    options, setup = START[shell]
    ours, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    argv = [require("setsid"), "--ctty", require(shell), *options]
    with subprocess.Popen(argv, env=os.environ | {"TERM": "xterm"}, **streams) as process:
        try:
            # Ctrl-A goes to the start of the line, to put `echo` there.
            keys = [setup, *(f"{line}\t\x01echo >>typed " for line in lines)]
            os.write(ours, "\n".join([*keys, "exit\n"]).encode())
            while process.poll() is None:
                if select.select([ours], [], [], 0.05)[0]:
                    os.read(ours, 65536)
        finally:
            process.kill()
            os.close(ours)
            os.close(terminal)
    with open("typed") as typed:
        return typed.read().splitlines()


def offered_by_fish(lines):
    asks = [f"complete --do-complete '{line}'" for line in lines]
    script = "; ".join(["kanproof completion fish | source", *asks])
    out = subprocess.check_output([require("fish"), "--no-config", "-c", script], text=True)
    words = [offer.partition("\t")[0] for offer in out.splitlines()]
    return [f"{line.rpartition(' ')[0]} {word}" for line, word in zip(lines, words, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_tab_completes_verbs_options_cards_and_lanes(project, shell):
    project.lane("builder", "true")
    card_id = create("$(touch ran): `touch ran`")
    wanted = {
        "kanproof cron resu": "kanproof cron resume",
        "kanproof create --assignee b": "kanproof create --assignee builder",
        "kanproof ls --arch": "kanproof ls --archived",
        "kanproof show t_": f"kanproof show {card_id}",
    }
    got = offered_by_fish(wanted) if shell == "fish" else typed_into(shell, wanted)
    assert got == list(wanted.values())
    assert not os.path.exists("ran")


def test_every_option_of_every_verb_is_offered():
    top = parser_for(" ".join(verbs.MODULES).split())
    for name in verbs.MODULES:
        parser = top
        for word in name.split():
            parser = parser._subparsers._group_actions[0].choices[word]
        real = parsing.build(verbs.find(name))
        assert parser._option_string_actions.keys() == real._option_string_actions.keys()


@pytest.mark.parametrize("line", ["kanproof list --board s", "kanproof boards switch s"])
def test_a_boards_name_is_offered(line, tmp_path):
    cli("boards", "create", "shop")
    asking = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line))}
    asking["_ARGCOMPLETE_STDOUT_FILENAME"] = str(tmp_path / "offers")
    subprocess.run([sys.executable, "-m", "kanproof"], env=os.environ | asking, check=True)
    assert (tmp_path / "offers").read_text().split() == ["shop"]


def test_another_shell_is_refused():
    assert cli("completion", "csh").status == 2
