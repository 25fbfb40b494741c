"""The demo's cards, and who works on each."""

from msgspec import Struct

RUNAWAY_SECONDS = 2


class Part(Struct, frozen=True, kw_only=True):
    key: str  # of the card
    title: str
    stand_in: str  # a function in `stand_ins`
    is_code: bool = True
    after: tuple[str, ...] = ()

    @property
    def lane(self) -> str:
        return f"stand-in-{self.stand_in}"


PARTS = (
    Part(key="parent", title="Add discounts", stand_in="worker"),
    Part(key="child", title="Print receipts with discounts", stand_in="worker", after=("parent",)),
    Part(key="liar", title="Make totals faster", stand_in="liar"),
    Part(key="phantom", title="Schedule a nightly sales report", stand_in="boaster", is_code=False),
    Part(key="question", title="Choose a tax rate", stand_in="asker", is_code=False),
    Part(key="crash", title="Import last year's orders", stand_in="crasher", is_code=False),
    Part(key="runaway", title="Find the best price", stand_in="runaway", is_code=False),
)
