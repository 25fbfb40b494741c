from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kanproof.forges.text import description, headline
from kanproof.model.proof import Proof

LIVE = ["@ada", "#12", "a/b#12", "!12", "GH-12", "/issues/12", "&#64;", "[skip ci]", "[ci skip]"]


@given(st.lists(st.sampled_from([*LIVE, "fixes ", "```", "````\n", "\n", "\x1b", "@", "#"])))
def test_an_agents_words_do_nothing_on_the_forge(pieces):
    text = "".join(pieces)
    body = description("t_1", f"Done. {text}", "#7", Proof("tested", (text,)))
    assert body.startswith("Closes #7\n")
    assert not [live for live in LIVE if live in body + headline(text)]
    blocks = [token.type for token in MarkdownIt().parse(body) if token.type != "inline"]
    paragraph = ["paragraph_open", "paragraph_close"]
    assert blocks == [*paragraph, *[*paragraph, "fence"] * 2, *paragraph]
