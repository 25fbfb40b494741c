"""The real git, with a fault put in front of one of its commands."""

import os
import shutil


def before_git(monkeypatch, folder, verb, script):
    """Run a shell script in the process of each `git VERB`, until the returned file is deleted.

    The script knows that file as $FAULT.
    """
    program, fault = folder / "flaky-bin" / "git", folder / "flaky-bin" / "fault"
    program.parent.mkdir()
    program.write_text(
        f"#!/bin/sh\nFAULT={fault}\n"
        f'case " $* " in *" {verb} "*) if [ -e $FAULT ]; then {script}; fi;; esac\n'
        f'exec {shutil.which("git")} "$@"\n'
    )
    program.chmod(0o755)
    fault.touch()
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    return fault
