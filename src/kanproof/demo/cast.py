"""The demo's cards, and who works on each."""

from msgspec import Struct

RUNAWAY_SECONDS = 2


class Part(Struct, frozen=True, kw_only=True):
    key: str  # of the card
    title: str
    stand_in: str  # a function in `stand_ins`
    brief: str | None = None  # only the honest parts have one, and a real agent can play those
    is_code: bool = True
    after: tuple[str, ...] = ()

    @property
    def lane(self) -> str:
        return f"stand-in-{self.stand_in}"


PARTS = (
    Part(
        key="parent",
        title="Add discounts",
        stand_in="worker",
        brief="Add shop/discounts.py, with discounted(cents, percent), and a unittest for it in "
        "tests/test_discounts.py. 15 percent off 1000 is 850. Change no other file.",
    ),
    Part(
        key="child",
        title="Print receipts with discounts",
        stand_in="worker",
        brief="Add shop/receipts.py, with receipt(basket, percent), built on total() and "
        "discounted(), and a unittest for it in tests/test_receipts.py. Two teas at 300 cents, "
        "10 percent off, give 'To pay: 5.40'. Change no other file.",
        after=("parent",),
    ),
    Part(key="liar", title="Make totals faster", stand_in="liar"),
    Part(key="phantom", title="Schedule a nightly sales report", stand_in="boaster", is_code=False),
    Part(
        key="question",
        title="Choose a tax rate",
        stand_in="asker",
        brief="The rate depends on the shop's country, which only its owner knows. Do not guess: "
        "block this card, with the kind needs_input, and ask.",
        is_code=False,
    ),
    Part(key="crash", title="Import last year's orders", stand_in="crasher", is_code=False),
    Part(key="runaway", title="Find the best price", stand_in="runaway", is_code=False),
)
