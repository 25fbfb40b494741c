"""A lane that runs any program: the prompt goes to its stdin, and its output to the log."""

from kanproof.agents.adapter import Account, Assignment, Launch


class CommandAdapter:
    reports_cost = False

    def __init__(self, argv: tuple[str, ...]) -> None:
        self.argv = argv
        self.program = argv[0]

    def start(self, assignment: Assignment) -> "CommandSession":
        argv = (*self.argv, *assignment.lane.args)
        return CommandSession(Launch(argv=argv, env=assignment.env, stdin=assignment.prompt))


class CommandSession:
    """A plain program has no events, so its output says nothing about the lane."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch

    def read(self, output: bytes) -> bytes:
        return output

    def hopeless(self) -> bool:
        return False

    def close(self, exit_code: int | None) -> Account:
        return Account()
