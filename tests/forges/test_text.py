from hypothesis import given
from hypothesis import strategies as st

from kanproof.forges.text import description, headline

LIVE = ["@ada", "#12", "a/b#12", "!12", "GH-12", "/issues/12", "&#64;", "[skip ci]", "[ci skip]"]


@given(st.lists(st.sampled_from([*LIVE, "fixes ", "```", "````\n", "\n", "\x1b", "@", "#"])))
def test_an_agents_words_do_nothing_on_the_forge(pieces):
    text = "".join(pieces)
    body = description("t_1", f"Done. {text}", "#7")
    assert body.startswith("Closes #7\n")
    assert not [live for live in LIVE if live in body + headline(text)]
    fence = body.split("\n")[4].removesuffix("text")
    assert body.count(fence) == 2
