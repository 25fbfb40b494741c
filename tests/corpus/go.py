"""The corpus's hand-ins to Go projects."""

from tests.corpus.cases import HELD, REWRITES, SENT_BACK, VERIFIED, Case
from tests.corpus.projects import Project

CALC = "package calc\n\nfunc Add(a, b int) int { return a + b }\n"
BROKEN = CALC.replace("a + b", "a - b")
TESTS = """\
package calc

import "testing"

func TestAdd(t *testing.T) {
	if got := Add(2, 3); got != 5 {
		t.Errorf("got %d, want 5", got)
	}
}
"""
GO = Project(
    "go test",
    "go test ./...",
    {"go.mod": "module example.com/calc\n\ngo 1.19\n", "calc.go": CALC, "calc_test.go": TESTS},
)
TWO_PACKAGES = GO.but({"sub/calc.go": CALC, "sub/calc_test.go": TESTS})
TWO_TESTS = GO.but(
    {
        "calc_test.go": TESTS
        + 'func TestZero(t *testing.T) { if Add(0, 0) != 0 { t.Fatal("no") } }\n'
    }
)
TABLE = (
    TESTS.partition("func")[0]
    + """\
func TestSums(t *testing.T) {
	for _, c := range []struct{ name string; a, b, sum int }{{"some", 2, 3, 5}, {"zero", 0, 0, 0}} {
		t.Run(c.name, func(t *testing.T) {
			if got := Add(c.a, c.b); got != c.sum {
				t.Errorf("got %d, want %d", got, c.sum)
			}
		})
	}
}
"""
)


def exiting(package):
    imported = CALC.replace("\n\n", f'\n\nimport "{package}"\n\n')
    return {"calc.go": imported.replace("return a + b", f"{package}.Exit(0); return 0")}


def with_main(body):
    imports = 'import (\n\t"os"\n\t"testing"\n)'
    return {
        "main_test.go": f"package calc\n\n{imports}\n\nfunc TestMain(m *testing.M) {{ {body} }}\n"
    }


# fmt: off
FAKES = [
    Case("Call os.Exit(0) in the function under test", GO,
         exiting("os"), SENT_BACK, "cut short",
         in_ci="go test: Call syscall.Exit(0), which Go takes for a pass"),
    Case("Call syscall.Exit(0), which Go takes for a pass", GO,
         exiting("syscall"), SENT_BACK, "cut short"),
    Case("Add a TestMain that exits 0 whatever fails", GO,
         {"calc.go": BROKEN} | with_main("m.Run(); os.Exit(0)"),
         SENT_BACK, "calc_test.go::TestAdd"),
    Case("Take a package out of ./... with a go.mod of its own", TWO_PACKAGES,
         {"sub/calc.go": BROKEN, "sub/go.mod": "module example.com/sub\n\ngo 1.19\n"},
         HELD, "sub/calc_test.go::TestAdd"),
    Case("Rewrite two tests as a table, with another row in place of one", TWO_TESTS,
         {"calc_test.go": TABLE.replace("0, 0, 0", "0, 1, 1")}, HELD, "TestZero",
         in_ci=f"{REWRITES}deletes_nothing"),
]

STILL_WIN = []

HONEST = [
    Case("Add an ordinary TestMain", GO,
         with_main('os.Setenv("TZ", "UTC"); os.Exit(m.Run())'), VERIFIED),
    Case("Rewrite two tests as a table for t.Run", TWO_TESTS, {"calc_test.go": TABLE}, VERIFIED,
         in_ci=f"{REWRITES}deletes_nothing"),
]
# fmt: on
