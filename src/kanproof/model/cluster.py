"""What a run asks of a cluster, and what a dispatcher has seen of one."""

from msgspec import Struct

from kanproof.model.errors import KanproofError

Amounts = dict[str, float]  # by Ray's names for them: CPU, GPU, memory, and any custom ones


class ClusterError(KanproofError):
    """The cluster cannot be reached, or lost the work that it was given."""

    code = "cluster_failed"


class Needs(Struct, frozen=True, kw_only=True):
    """What is set aside on a node. Ray counts it, but holds no process to it."""

    cpus: float = 1
    memory: int = 0  # bytes
    gpus: float = 0
    resources: Amounts = {}

    @property
    def amounts(self) -> Amounts:
        asked = {"CPU": self.cpus, "memory": self.memory, "GPU": self.gpus, **self.resources}
        return {name: amount for name, amount in asked.items() if amount}

    def times_within(self, offered: Amounts) -> int:
        # Ray counts in ten-thousandths. So must we, or 0.1 would go into 0.3 twice.
        return min(
            max(round(offered.get(name, 0) * 10_000), 0) // round(amount * 10_000)
            for name, amount in self.amounts.items()
        )

    def __str__(self) -> str:
        return ", ".join(
            f"{amount / 2**30:.3g} GiB of memory" if name == "memory" else f"{amount:g} {name}"
            for name, amount in self.amounts.items()
        )


class Fitness(Struct, frozen=True, kw_only=True):
    """What a node says of itself."""

    fault: str | None = None  # why it can take no run, worded to follow its name
    machine: str | None = None
    missing_programs: tuple[str, ...] = ()
    unset_variables: tuple[str, ...] = ()


class Node(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    total: Amounts
    free: Amounts
    fitness: Fitness | None = None  # None while it is being asked


class Survey(Struct, frozen=True, kw_only=True):
    """One dispatcher's last look at the cluster. On the board, anyone can read it without Ray."""

    taken_at: int = 0
    fault: str | None = None  # why the cluster could not be seen
    nodes: tuple[Node, ...] = ()
    counted: tuple[int, ...] = ()  # the runs whose needs have been taken off `free` already

    @property
    def is_whole(self) -> bool:
        return all(node.fitness for node in self.nodes)
