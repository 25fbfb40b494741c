import pytest

from kanproof.checks.scripts import scripts_started_by


@pytest.mark.parametrize(
    ("argv", "is_opened"),
    [
        (["{}", "--flag"], True),
        (["/usr/bin/python3.12", "-u", "{}"], True),
        (["uv", "run", "{}"], True),
        (["/bin/sh", "-c", "cd x && A=1 exec bash '{}' arg"], True),
        (["sh", "-ec", "echo starting\n{} | tee log"], True),
        (["cat", "{}"], False),
        (["python3", "agent.py", "{}"], False),
        (["sh", "-c", "cat {} > copy; echo > {}"], False),
    ],
)
def test_a_file_is_opened_only_if_the_lane_starts_it(harness, tmp_path, argv, is_opened):
    file = tmp_path / "file"
    file.touch()
    opened = scripts_started_by(
        [word.replace("{}", str(file)) for word in argv], harness.person.paths
    )
    assert (file in opened) == is_opened


def test_the_boards_own_files_are_never_opened(harness):
    paths = harness.person.paths
    assert scripts_started_by(["sh", paths.database], paths) == []
