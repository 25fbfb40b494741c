"""Programs under the home folder run, and what lies beside them stays hidden."""

import os
import sys


def program(site, path, needs=None):
    """It prints its name, if it can read the file that it needs."""
    load = f"cat '{site.file(needs)}' >/dev/null && " if needs else ""
    site.file(path, f"#!/bin/sh\n{load}echo {path.name}\n").chmod(0o755)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def test_toolchains_work_as_their_installers_lay_them_out(confined, scratch_home, monkeypatch):
    site, home = confined, scratch_home
    for name in ("PYENV_ROOT", "RUSTUP_HOME", "CARGO_HOME", "NVM_DIR", "PNPM_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ASDF_DATA_DIR", str(home / "moved-asdf"))
    on_path = {
        ".pyenv/shims/t-pyenv": ".pyenv/versions/3.12.1/lib/os.py",
        ".cargo/bin/t-cargo": ".rustup/toolchains/stable/lib/std",
        ".nvm/versions/node/v22/bin/t-nvm": ".nvm/versions/node/v22/lib/node_modules/npm/cli.js",
        ".local/share/pnpm/t-pnpm": ".local/share/pnpm/global/5/cli.js",
        ".local/share/mise/shims/t-mise": ".local/share/mise/installs/node/22/bin/node",
        "moved-asdf/shims/t-asdf": "moved-asdf/installs/go/1/VERSION",
        "miniconda3/condabin/t-conda": "miniconda3/conda-meta/history",
        "sdk/go/bin/t-go": "sdk/go/pkg/tool/compile",
        ".local/bin/t-uv": ".local/share/uv/python/cpython/lib/os.py",
        ".local/bin/t-user": ".local/lib/python3.12/site-packages/user.py",
        "bin/t-own": None,
        "loose/t-loose": None,
        "other-project/bin/t-direnv": None,
    }
    programs = [
        program(site, home / name, needs and home / needs) for name, needs in on_path.items()
    ]
    folders = [home, home / ".local", home / ".config", *(each.parent for each in programs)]
    monkeypatch.setenv("PATH", os.pathsep.join([os.defpath, *map(str, folders)]))
    linked = {
        ".local/pipx/venvs/tool/bin/t-pipx": ".local/pipx/venvs/tool/pyvenv.cfg",
        ".npm-global/lib/node_modules/a/cli/t-npm": ".npm-global/lib/node_modules/b/index.js",
        "other-project/t-linked": None,
    }
    for name, needs in linked.items():
        programs.append(program(site, home / name, needs and home / needs))
        link(home / ".local/bin" / programs[-1].name, programs[-1])
    names = [each.name for each in programs]

    beside = """
        .cargo/credentials.toml .local/share/uv/credentials/credentials.toml .netrc notes.txt
        .local/share/keyrings/login .local/token .config/token loose/.env other-project/.env
        other-project/lib/settings.py other-project/.git/config .ssh/id lib/private
    """
    secrets = [site.file(home / name) for name in beside.split()]
    secrets.append(
        site.file(home / "miniconda3/.condarc", "channels:\n- https://me:pw@c.invalid\n")
    )
    link(home / "bin/keys", home / ".ssh")
    link(home / "bin/key", home / ".ssh/id")
    assert site.run("; ".join(names)).tail.split() == names
    assert site.reads(*secrets, home / "bin/keys/id", home / "bin/key") == set()


def test_a_folder_on_path_that_agents_can_write_opens_nothing(confined, scratch_home, monkeypatch):
    site = confined
    site.repo = site.root / "repo"
    target = program(site, scratch_home / "private/deploy.sh")
    folders = [site.root / "cache/bin", site.repo / "bin", site.workdir / "bin"]
    for folder in folders:
        link(folder / "planted", target)
    monkeypatch.setenv("PATH", os.pathsep.join([os.defpath, *map(str, folders)]))
    assert site.reads(target, writable=[site.root / "cache"]) == set()


def test_a_named_script_brings_its_interpreter_only(confined, scratch_home):
    site, venv = confined, scratch_home / "envs/tool"
    site.file(venv / "pyvenv.cfg", f"home = {os.path.dirname(os.path.realpath(sys.executable))}\n")
    link(venv / "bin/python", os.path.realpath(sys.executable))
    site.file(venv / "lib/python{}.{}/site-packages/helper.py".format(*sys.version_info), "A = 7")
    text = f"#!{venv}/bin/python\nimport helper; print(helper.A)"
    script = site.file(scratch_home / "checks/run", text)
    script.chmod(0o755)
    assert site.run(str(script), scripts=[script]).tail == "7\n"
    assert site.reads(site.file(scratch_home / "checks/.env"), scripts=[script]) == set()


def test_keys_beside_programs_are_hidden_until_named(confined, scratch_home, monkeypatch):
    site, home = confined, scratch_home
    monkeypatch.delenv("NVM_DIR", raising=False)
    monkeypatch.setenv("PATH", str(home / "bin"), prepend=os.pathsep)
    keys = [site.file(home / name) for name in ("bin/keys.env", "bin/.env.local", ".nvm/.npmrc")]
    needed = {site.file(home / name) for name in ("bin/common.sh", ".nvm/nvm.sh")}
    assert site.reads(*keys, *needed) == needed
    assert site.reads(*keys, readable=[home / "bin"]) == {*keys[:2]}
