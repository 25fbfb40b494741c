"""Finding the pull request that someone names."""

import re

from kanproof.forges.errors import Denied
from kanproof.forges.forge import Forge
from kanproof.forges.records import Pull


def find_pull(forge: Forge, named: str) -> Pull | str:
    """By number, OWNER/NAME#NUMBER or link; or else why not. A link is never followed."""
    repo, site = re.escape(forge.repository().name), re.escape(forge.address.site)
    spelling = rf"(?:#|{repo}#|{site}/{repo}/pulls?/)?([0-9]{{1,9}})(?:[/#?].*)?"
    if (found := re.fullmatch(spelling, named, re.IGNORECASE)) is None:
        return f"it is not the number of, or a link to, a pull request of {forge.name}"
    try:
        return forge.pull(int(found[1]))
    except Denied as denial:
        if denial.status == 404:
            return f"{forge.name} has no such pull request"
        raise
