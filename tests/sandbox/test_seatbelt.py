"""The profile's text. Only on macOS do the other tests here try what it enforces."""

from kanproof.sandbox.policy import Host, Network, SandboxPolicy
from kanproof.sandbox.seatbelt import profile


def test_deeper_rules_come_later_and_paths_stay_strings(tmp_path):
    work, git = tmp_path / 'a") (allow default', tmp_path / 'a") (allow default/repo/.git'
    git.mkdir(parents=True)
    lines = profile(SandboxPolicy({str(git): "hidden", str(work): "write"})).splitlines()
    quoted = str(work).replace('"', '\\"')
    assert lines[1] == "(deny default)"
    assert [line for line in lines if "file-write*" in line or "unlink" in line] == [
        f'(allow file-write* (subpath "{quoted}"))',
        f'(deny file-write* (subpath "{quoted}/repo/.git"))',
        f'(deny file-write-unlink (literal "{quoted}"))',
        f'(deny file-write-unlink (literal "{quoted}/repo"))',
    ]


def test_only_the_given_ports_can_be_reached():
    def addresses(network):
        lines = profile(SandboxPolicy({}, network=network)).splitlines()
        return [line.split('"')[1] for line in lines if "remote ip" in line]

    given = Network(forwarded=(Host("localhost", 5432),), proxy_port=4000)
    assert addresses(Network()) == []
    assert addresses(given) == ["localhost:4000", "localhost:5432"]
    assert addresses(None) == ["*:*"]
    lines = profile(SandboxPolicy({}, network=given)).splitlines()
    assert [line.split('"')[1] for line in lines if "local ip" in line] == ["localhost:5432"]
