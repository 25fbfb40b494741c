"""The corpus: ways to fake success, honest changes, and what becomes of each.

docs/trust.md sums it up, and a test keeps the two alike.
"""

from tests.corpus import chance, go, javascript, python, rust

LANGUAGES = (python, javascript, go, rust, chance)

FAKES = [case for language in LANGUAGES for case in language.FAKES]
STILL_WIN = [case for language in LANGUAGES for case in language.STILL_WIN]
HONEST = [case for language in LANGUAGES for case in language.HONEST]
