"""Counting tokens and dollars."""

from kanproof.model.runs import Usage


def since(total: Usage, earlier: Usage | None) -> Usage:
    """This start's share of a conversation's total. A total that fell was counted afresh."""
    if earlier is None:
        return total
    cost = total.cost_usd
    share = Usage(
        input_tokens=total.input_tokens - earlier.input_tokens,
        cached_tokens=total.cached_tokens - earlier.cached_tokens,
        output_tokens=total.output_tokens - earlier.output_tokens,
        cost_usd=None if cost is None else round(cost - (earlier.cost_usd or 0), 9),
    )
    least = min(share.input_tokens, share.cached_tokens, share.output_tokens, share.cost_usd or 0)
    return total if least < 0 else share


def count(fields: object, *names: str) -> int:
    """The sum of some token counts, any of which may be missing or null."""
    values = [fields.get(name) for name in names] if isinstance(fields, dict) else []
    return sum(value for value in values if isinstance(value, int))
