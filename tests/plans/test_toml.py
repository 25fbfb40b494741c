import pytest

from kanproof.model.cards import Draft
from kanproof.model.errors import InvalidInput
from kanproof.plans.formats import read_plan


def read(folder, text):
    (folder / "plan.TOML").write_bytes(text.encode())
    return read_plan(folder / "plan.TOML").entries


def test_options_aliases_and_paths(tmp_path):
    (tmp_path / "body.md").write_bytes("\ufeffOne\r\nTwo".encode())
    text = """\ufeff
        [[card]]
        key = "parser"
        title = " Parse\xa0dates "
        lane = "builder"
        after = ["Lexer", 7]
        parent = "t_0123abcd"
        depends_on = "Lexer"
        body_file = "body.md"
        workspace = "Dir:out"
        skill = "review"
        skills = ["skills/style.md"]
        may_edit = "ci/**"
        max_runtime = "1h"
        priority = -2
        qc_threshold = 1
        require_qc = true

        [[card]]
        title = "Lexer"
        description = '''
[[card]]'''
    """
    parser, lexer = read(tmp_path, text.replace("\n", "\r\n"))
    assert (parser.key, parser.place) == ("parser", f"{tmp_path}/plan.TOML:2")
    assert parser.draft == Draft(
        title="Parse dates",
        assignee="builder",
        parents=["Lexer", "7", "t_0123abcd"],
        body="One\nTwo",
        workspace=f"dir:{tmp_path}/out",
        skills=["review", f"{tmp_path}/skills/style.md"],
        may_edit=["ci/**"],
        max_runtime=3600,
        priority=-2,
        qc_threshold=1.0,
        require_qc=True,
    )
    assert (lexer.key, lexer.place) == ("Lexer", f"{tmp_path}/plan.TOML:19")
    assert lexer.draft == Draft(title="Lexer", body="[[card]]")


@pytest.mark.parametrize("field", Draft.__struct_fields__)
def test_each_option_of_create_is_a_key_with_a_checked_value(tmp_path, field):
    with pytest.raises(InvalidInput, match=rf":2: card\[1\]\.{field} (must|is wrong)"):
        read(tmp_path, f"[[card]]\n{field} = 1979-05-27")


A = '[[card]]\ntitle = "A"\n'
B = '[[card]]\ntitle = "B"\n'


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("# nothing", 1, "Start each card with [[card]]"),
        ('[[cards]]\ntitle = "A"', 1, "Did you mean 'card'"),
        ('title = "A"', 1, "outside any card"),
        (A + B + 'asignee = "x"', 5, "card[2].asignee is not a known key. Did you mean 'assignee'"),
        (A + "require-qc = true", 3, "Did you mean 'require_qc'"),
        (A + '[[card]]\nbody = "x"', 3, "card[2] has no title"),
        (A + A, 3, "'A' is already the key"),
        (A + 'check = ""', 3, "cannot be blank"),
        (A + "qc_threshold = 70", 3, "<= 1"),
        (A + "qc_threshold = nan", 3, "qc_threshold is wrong"),
        (A + "priority = true", 3, "priority is wrong"),
        (A + 'workspace = "worktre"', 3, "Did you mean 'worktree'"),
        (A + 'body = "x"\ndescription = "y"', 4, "a second time"),
        (A + 'body_file = "gone.md"', 3, "gone.md: cannot be read"),
        (A + 'after = "A"', 1, "'A' after 'A'"),
        (A + 'after = "B"\n' + B + 'after = "A"', 1, "'A' after 'B' after 'A'"),
        ('[card]\ntitle = "A"\n[card]\ntitle = "B"', 3, "[[double brackets]]"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, line, cause):
    with pytest.raises(InvalidInput) as refusal:
        read(tmp_path, text)
    assert str(refusal.value).startswith(f"{tmp_path}/plan.TOML:{line}: ")
    assert cause in str(refusal.value)


@pytest.mark.slow
def test_a_chain_far_deeper_than_the_call_stack(tmp_path):
    chain = "".join(f'[[card]]\ntitle = "{n}"\nafter = {n + 1}\n' for n in range(10_000))
    assert len(read(tmp_path, chain)) == 10_000
    with pytest.raises(InvalidInput, match=r"cycle.* after '5' after 9,995 more after '0'\."):
        read(tmp_path, chain + '[[card]]\ntitle = "10000"\nafter = 0')
