import pytest

from kanproof.guard.rules import Classifier
from kanproof.runners.registry import RUNNERS, runner_for
from kanproof.syntax.source import read

# A test file of each runner's, and a case called `test_a` in it.
SAMPLES = {
    "pytest": ("test_a.py", "async def test_a():\n    pass"),
    "node": ("a.spec.ts", "it.only('test_a', () => {\n})"),
    "cargo": ("src/tests.rs", "#[tokio::test]\n#[ignore]\nasync fn test_a() {\n}"),
    "go": ("a_test.go", "func Test_A(t *testing.T) {\n}"),
}


@pytest.mark.parametrize(
    "runner", [each for each in RUNNERS if each.suffixes], ids=lambda r: r.name
)
def test_a_runner_knows_its_test_files_and_the_names_of_their_cases(runner):
    path, case = SAMPLES[runner.name]
    assert runner_for(path) is runner
    assert Classifier().classify(path) == "tests"
    assert [each.name.lower() for each in read(path, case).cases] == ["test_a"]
