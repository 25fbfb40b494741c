"""Sums of tokens and dollars."""

from kanproof.model.runs import Usage


def combine(first: Usage, second: Usage, sign: int) -> Usage:
    costs = (first.cost_usd, second.cost_usd)
    cost = (first.cost_usd or 0) + sign * (second.cost_usd or 0)
    return Usage(
        input_tokens=first.input_tokens + sign * second.input_tokens,
        cached_tokens=first.cached_tokens + sign * second.cached_tokens,
        output_tokens=first.output_tokens + sign * second.output_tokens,
        cost_usd=None if costs == (None, None) else round(cost, 9),
    )


def since(total: Usage, earlier: Usage | None) -> Usage:
    """This start's share of a conversation's total. A total that fell was counted afresh."""
    share = combine(total, earlier or Usage(), -1)
    fell = (
        min(share.input_tokens, share.cached_tokens, share.output_tokens, share.cost_usd or 0) < 0
    )
    return total if fell else share


def count(fields: object, *names: str) -> int:
    """The sum of some token counts, any of which may be missing or null."""
    values = [fields.get(name) for name in names] if isinstance(fields, dict) else []
    return sum(value for value in values if isinstance(value, int))
