"""The rows of a tracker's CSV export, also after a spreadsheet has saved it."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from kanproof.model.errors import InvalidInput
from kanproof.model.limits import PLAN_BYTES
from kanproof.plans.source import Source
from kanproof.plans.tasks import words

IsHeader = Callable[[set[str]], bool]

_LINES_ABOVE = 20  # a title, blank rows, or Excel's `sep=;`
_LONGEST_HEADER = 100_000
_SEPARATORS = ",;\t|"


class Row:
    def __init__(self, place: str, columns: dict[str, list[int]], cells: list[str]) -> None:
        self.place, self.columns, self.cells = place, columns, cells

    def all(self, *names: str) -> list[str]:
        """The filled cells under these headers, which may repeat."""
        found = (at for name in names for at in self.columns.get(name, ()) if at < len(self.cells))
        return [self.cells[at] for at in found if self.cells[at]]

    def get(self, *names: str) -> str:
        return next(iter(self.all(*names)), "")


def find_header(source: Source, is_header: IsHeader) -> tuple[int, str] | None:
    """The number of lines above the header, and its separator."""
    if source.is_json or source.path.suffix.lower() == ".md":
        return None
    for above, line in enumerate(source.text[:_LONGEST_HEADER].split("\n")[:_LINES_ABOVE]):
        for separator in _SEPARATORS:
            if is_header(set(map(_column, line.split(separator)))):
                return above, separator
    return None


def rows(source: Source, is_header: IsHeader) -> Iterator[Row]:
    above, separator = find_header(source, is_header) or (0, ",")
    csv.field_size_limit(max(csv.field_size_limit(), PLAN_BYTES))
    text = io.StringIO(source.text.split("\n", above)[-1])
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    columns: dict[str, list[int]] = defaultdict(list)
    header: list[str] = []
    place = f"{source.path}:{above + 1}"
    try:
        for written in reader:
            # An apostrophe keeps a spreadsheet from running a cell as a formula.
            cells = [re.sub(r"^'(?=[-=+@>])", "", cell.strip()) for cell in written]
            filled = sum(map(bool, cells))
            if not header:
                header = cells
                for at, name in enumerate(header):
                    columns[_column(name)].append(at)
            elif any(cells[len(header) :]):
                raise csv.Error("the row has more cells than the header")
            elif filled == 1:
                source.warn(place, "skipped, as the row has only one cell filled.")
            elif filled and cells != header:
                yield Row(place, columns, cells)
            place = f"{source.path}:{above + reader.line_num + 1}"
    except csv.Error as error:
        raise InvalidInput(
            f"{place}: is not valid CSV: {error}. Check the row's quotes, or export it again."
        ) from None


def _column(header: str) -> str:
    """Normalise a header, without the `.1` that pandas adds to one that repeats."""
    return words(re.sub(r"\.\d+$", "", header.strip('" ')))
