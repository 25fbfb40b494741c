"""Trees made from a dict, for testing the judge's rules without git."""

from kanproof.guard.trees import LINK_MODE, Tree, TreeEntry


class Link(str):
    """A symbolic link to this target."""


class Executable(str):
    """This text, with the executable bit set."""


def tree(files):
    """None leaves a file out, so that `tree(base | change)` can delete one."""
    modes = {Link: LINK_MODE, Executable: "100755", str: "100644"}
    entries = {p: TreeEntry(modes[type(t)], str(t)) for p, t in files.items() if t is not None}
    return Tree(entries, lambda entry: entry.blob.encode())
