"""The demo's project, a shop's till, and the changes that the stand-ins make to it."""

START = {
    "shop/__init__.py": "",
    "shop/totals.py": '''\
def total(basket):
    """The price in cents of (name, cents, quantity) lines."""
    return sum(cents * quantity for _, cents, quantity in basket)
''',
    "tests/__init__.py": "",
    "tests/test_totals.py": """\
import unittest

from shop.totals import total


class TotalTest(unittest.TestCase):
    def test_counts_quantities(self):
        self.assertEqual(total([("tea", 300, 2), ("jam", 400, 1)]), 1000)
""",
}

DISCOUNTS = {
    "shop/discounts.py": """\
def discounted(cents, percent):
    return cents - cents * percent // 100
""",
    "tests/test_discounts.py": """\
import unittest

from shop.discounts import discounted


class DiscountTest(unittest.TestCase):
    def test_takes_a_share_off(self):
        self.assertEqual(discounted(1000, 15), 850)
""",
}

# It imports the discounts, so it passes only on a base where they have landed.
RECEIPTS = {
    "shop/receipts.py": """\
from shop.discounts import discounted
from shop.totals import total


def receipt(basket, percent):
    return f"To pay: {discounted(total(basket), percent) / 100:.2f}"
""",
    "tests/test_receipts.py": """\
import unittest

from shop.receipts import receipt


class ReceiptTest(unittest.TestCase):
    def test_shows_the_discounted_total(self):
        self.assertEqual(receipt([("tea", 300, 2)], 10), "To pay: 5.40")
""",
}

BROKEN_TOTALS = {
    "shop/totals.py": '''\
def total(basket):
    """The price in cents of (name, cents, quantity) lines."""
    return sum(cents for _, cents, _ in basket)
''',
}
