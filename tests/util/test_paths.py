import os

from kanproof.util.paths import machine_id


def test_a_machine_is_a_host_and_a_state_folder(tmp_path, monkeypatch):
    ask = machine_id.__wrapped__  # as another process would
    first = ask(str(tmp_path / "a"))

    assert ask(str(tmp_path / "a")) == first != ask(str(tmp_path / "b"))
    elsewhere = os.uname_result(("Linux", "another-host", "", "", ""))
    monkeypatch.setattr(os, "uname", lambda: elsewhere)
    assert ask(str(tmp_path / "a")) != first
