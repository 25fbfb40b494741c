"""List prices for agents that report only tokens, from the table inside `genai-prices`.

That library calls out only if its updater is started, and nothing here starts it.
"""

from msgspec.structs import replace

from kanproof.model.runs import Usage

# Some models cost more in a long request. A run is many requests, so is not priced as one.
_SAMPLE = 1000


def priced(usage: Usage, model: str | None) -> Usage:
    """Return the usage with its cost, or unchanged if the model's price is not known."""
    if model is None:
        return usage
    import genai_prices  # slow to import

    def rate(**tokens: int) -> float:
        sample = genai_prices.Usage(**tokens)
        return float(genai_prices.calc_price(sample, model).total_price) / _SAMPLE

    try:
        cost = (
            usage.input_tokens * rate(input_tokens=_SAMPLE)
            + usage.cached_tokens * rate(input_tokens=_SAMPLE, cache_read_tokens=_SAMPLE)
            + usage.output_tokens * rate(output_tokens=_SAMPLE)
        )
    except LookupError:
        return usage
    return replace(usage, cost_usd=round(cost, 9))
