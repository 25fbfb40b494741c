"""GitHub's merge queue. Only its GraphQL API says who is in it, and why someone was dropped."""

from typing import Any

from msgspec import Struct

from kanproof.forges.api import Api
from kanproof.forges.errors import Denied, ForgeError
from kanproof.forges.records import Pull, QueuePlace
from kanproof.model.text import one_line

PLACE = """
query($owner: String!, $name: String!, $number: Int!, $base: String!) {
  repository(owner: $owner, name: $name) {
    mergeQueue(branch: $base) { id }
    pullRequest(number: $number) {
      id
      merged
      isInMergeQueue
      timelineItems(last: 1, itemTypes: [REMOVED_FROM_MERGE_QUEUE_EVENT]) {
        nodes { ... on RemovedFromMergeQueueEvent { reason } }
      }
    }
  }
}
"""
JOIN = """
mutation($pull: ID!, $head: GitObjectID!) {
  enqueuePullRequest(input: {pullRequestId: $pull, expectedHeadOid: $head}) { clientMutationId }
}
"""


class _Removal(Struct):
    reason: str | None = None


class _Timeline(Struct):
    nodes: list[_Removal]


class _Pull(Struct, rename="camel"):
    id: str
    merged: bool
    is_in_merge_queue: bool
    timeline_items: _Timeline


class _Repository(Struct, rename="camel"):
    merge_queue: Any
    pull_request: _Pull | None


class _Data(Struct):
    repository: _Repository | None = None


class _Error(Struct):
    message: str
    type: str = ""
    extensions: dict[str, Any] = {}


class _Reply(Struct):
    data: _Data | None = None
    errors: list[_Error] = []


def place(api: Api, repo: str, number: int, base: str) -> QueuePlace | None:
    if (pull := _queued_pull(api, repo, number, base)) is None:
        return None
    removals = pull.timeline_items.nodes
    return QueuePlace(
        pull.is_in_merge_queue or pull.merged, removals[0].reason if removals else None
    )


def join(api: Api, repo: str, pull: Pull) -> None:
    if found := _queued_pull(api, repo, pull.number, pull.base):
        api.pace.wait_to_write()
        _raise_any(_ask(api, JOIN, pull=found.id, head=pull.head))


def _queued_pull(api: Api, repo: str, number: int, base: str) -> _Pull | None:
    """None where the base has no queue."""
    owner, name = repo.split("/")
    reply = _ask(api, PLACE, owner=owner, name=name, number=number, base=base)
    if any(error.extensions.get("code") == "undefinedField" for error in reply.errors):
        return None  # an Enterprise Server from before there were queues
    _raise_any(reply)
    found = reply.data and reply.data.repository
    if not (found and found.pull_request):
        raise ForgeError(f"GitHub's GraphQL API does not know pull request #{number}.")
    return found.pull_request if found.merge_queue else None


def _ask(api: Api, query: str, **variables: object) -> _Reply:
    answer = api.ask("POST", api.address.graphql, {"query": query, "variables": variables})
    reply = api.decode(answer, _Reply)
    if any(e.type.startswith("RATE_LIMIT") or "rate limit" in e.message for e in reply.errors):
        raise api.pace.rest(answer.headers)  # here a limit comes with status 200
    return reply


def _raise_any(reply: _Reply) -> None:
    if reply.errors:
        words = one_line(reply.errors[0].message, 300)
        raise Denied(f"GitHub refused a request about the merge queue ({words}).", 422, words)
