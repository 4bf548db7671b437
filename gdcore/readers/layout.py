"""Find the table in the first lines of a file: its separator, its header and its first row."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise

from gdcore.readers.options import ReadOptions
from gdcore.readers.records import COMMENT, SPACES, Record, records
from gdcore.readers.spelling import AMOUNT, ANY_NUMBER, MISSING_NUMBER, PADDING, quoted

SEPARATORS = "\t;|,"  # rarest in ordinary text first, which settles a tie
SAMPLE_ROWS = 200  # enough to outvote a long title, and quick to look at
MOST_COLUMNS = 100_000  # each is a Polars series, which costs time and memory of its own
NUL_SHARE = 0.4  # UTF-16 read as UTF-8 is about half NULs
YEARS = range(1800, 2200)  # numbers that may be the names of columns

_is_number = re.compile(ANY_NUMBER).fullmatch
_is_missing = re.compile(MISSING_NUMBER).fullmatch
# Something that no one would call a column: a number, a date, a time or a boolean.
_is_value = re.compile(rf"{AMOUNT}|\d+[-/.:]\d+[-/.:][-+/.:\dTZ ]+|\d+:\d\d|(?i:true|false)").fullmatch
# Under a header: a ruled line, or a row of units that gives none.
_is_rule = re.compile(r"[-=+:]+").fullmatch
_is_several_numbers = re.compile(rf"{ANY_NUMBER} +{ANY_NUMBER}(?: +[-+.\d]+)*").fullmatch


@dataclass(frozen=True)
class Layout:
    """Where a file's table is.

    `names` maps the position of each column in a row to its name, or to "" if it has none. Of the
    `width` cells in a row, the others are empty.
    """

    separator: str
    first_line: int
    width: int
    names: dict[int, str]


class LineSample:
    """The first rows of a file as one separator splits them, and the shape that most of them have."""

    def __init__(self, text: str, separator: str, line: int) -> None:
        self.separator = separator
        self.rows = [
            row._replace(cells=[cell.strip(PADDING) for cell in row.cells])
            for row in islice(records(text, separator, line), SAMPLE_ROWS)
        ]
        voters = [row for row in self.rows if not row.text.startswith("#")] or self.rows
        # Titles are at the top, so the later half shows the table better.
        later = voters[len(voters) // 2 :]
        self.splits = 2 * sum(len(row.cells) > 1 for row in later) >= max(1, len(later))
        widths = Counter(len(row.cells) for row in reversed(voters) if len(row.cells) > 1 or not self.splits)
        self.width = max(widths, key=widths.__getitem__, default=0)
        self.body = [row for row in later if len(row.cells) == self.width] or later
        self.extent = max((row.extent for row in voters if len(row.cells) == self.width), default=0)
        self.n_fitting = sum(map(self.fits, voters))

    def fits(self, row: Record) -> bool:
        return len(row.cells) >= self.extent and row.extent <= self.width

    def cells(self) -> list[str]:
        return [cell for row in self.body for cell in row.cells]

    def digits(self) -> int:
        """How much of the text this separator turns into numbers."""
        return sum(len(cell) for cell in self.cells() if _is_number(cell))


def find_layout(text: str, options: ReadOptions, file: str) -> Layout:
    """Work out the layout from the start of a file, or raise a ValueError that says what is unclear."""
    if text.count("\0") > NUL_SHARE * len(text):
        raise ValueError(f"{file} is not text. If it is UTF-16 with no mark, pass encoding='utf-16-le'.")
    lines = text.split("\n")
    top, comment, separator = options.skip_lines or 0, "", options.separator
    while top < len(lines):
        line = lines[top].strip()
        if declared := re.fullmatch(r'"?sep=([ -!#-~\t])"?[,;\t]*', lines[top]):  # Excel's hint
            separator = separator or declared[1]
        elif COMMENT.match(line):
            comment = line.lstrip("#")
        elif line and not re.fullmatch(r"```\w*", line):
            break
        top += 1
    text = "\n".join(lines[top:])
    sample = LineSample(text, separator, top + 1) if separator else _best_sample(text, top + 1, options)
    if not sample.rows:
        raise ValueError(f"{file} has no rows of data at its top. If the table starts further down, pass skip_lines.")
    if sample.width > MOST_COLUMNS:
        raise ValueError(f"{file} has {sample.width:,} columns, and the limit is {MOST_COLUMNS:,}.")

    header = _find_header(sample, options, file)
    if header is not None:
        first_line = header.line + header.text.count("\n") + 1
        below = next((row for row in sample.rows if row.line >= first_line), None)
        if below and _is_rule("".join(below.cells)):
            first_line = below.line + 1
        elif below and _continues_header(header, below, sample) and options.null_values is None:
            raise ValueError(
                f"{file}, line {below.line}: {quoted(below.text)} looks like a second row of names, or of "
                f"units. If it has the names, pass skip_lines={below.line - 1}. Otherwise delete it, or "
                "pass null_values if it marks missing values."
            )
        return _with_names(sample, header.cells, first_line)
    first_line = _first_row(sample, options, file).line
    # numpy.savetxt, among others, writes the names as a comment.
    names = next(records(comment, sample.separator), None)
    if names and options.header is not False and _are_names(names, sample):
        return _with_names(sample, [name.strip() for name in names.cells], first_line)
    return Layout(sample.separator, first_line, sample.width, dict.fromkeys(range(sample.extent), ""))


def _best_sample(text: str, line: int, options: ReadOptions) -> LineSample:
    marks = SEPARATORS.replace(",", "") if options.decimal == "," and '"' not in text else SEPARATORS
    samples = [sample for mark in marks if mark in text and (sample := LineSample(text, mark, line)).splits]
    if len(samples) > 1:
        samples = [max(samples, key=lambda sample: (sample.n_fitting, sample.digits()))]
    best = samples[0] if samples else None
    spaced = LineSample(text, SPACES, line)
    if spaced.splits and _spaces_separate(spaced, best):
        return spaced
    return best or LineSample(text, ";" if options.decimal == "," else ",", line)


def _spaces_separate(spaced: LineSample, other: LineSample | None) -> bool:
    """Spaces are common inside cells, so they need more evidence than other separators."""
    if other is None:
        return spaced.digits() > 0 or spaced.n_fitting == len(spaced.rows)
    if any(other.separator in cell and not _is_number(cell) for cell in spaced.cells()):
        return False
    if other.separator == "," and spaced.n_fitting > other.n_fitting:
        return True
    joined = sum(not _is_number(cell) and bool(_is_several_numbers(cell)) for cell in other.cells())
    return spaced.n_fitting >= other.n_fitting and joined >= len(other.body)


def _find_header(sample: LineSample, options: ReadOptions, file: str) -> Record | None:
    """The first row that spans the table, if it holds names. The lines above it are a title."""
    if options.header is False:
        return None
    if options.header and options.skip_lines is not None:
        return sample.rows[0]
    n_filled = max(sum(map(bool, row.cells)) for row in sample.body)
    for index, row in enumerate(sample.rows):
        if not sample.fits(row) or row.open_quote or COMMENT.match(row.text):
            continue
        filled = [cell for cell in row.cells if cell]
        # A spreadsheet pads a title, or a "Rows:, 30" above the table, with empty cells.
        is_label = len(filled) == 2 < n_filled and filled[0].endswith(":")
        if (2 * len(filled) <= n_filled and not _is_indexed(row, sample)) or is_label:
            continue
        if not options.header and not _holds_names(row, sample.rows[index + 1 :], sample, file):
            return None
        for above in sample.rows[:index]:
            if options.skip_lines is not None or _is_data(above):
                raise _unclear_top(above, sample, file)
        return row
    return sample.rows[0] if options.header else None


def _is_indexed(row: Record, sample: LineSample) -> bool:
    """Whether this is the header that pandas writes over an unnamed index and one column."""
    return row is sample.rows[0] and sample.width == 2 and not row.cells[0]


def _continues_header(header: Record, row: Record, sample: LineSample) -> bool:
    """Whether a row has words over the numbers, and too many of them for a slip in a row of data."""
    columns = zip(*(other.cells for other in sample.body if other.line > row.line), strict=False)
    cells = [cell for cell, column in zip(row.cells, columns, strict=False) if _holds_values(column)]
    n_words = sum(not _is_missing(cell) for cell in cells)
    has_gaps = not all(header.cells[: header.extent]) or not all(row.cells[: row.extent])
    return n_words > (0 if has_gaps else 1) and not any(map(_is_value, cells))


def _is_data(row: Record) -> bool:
    return row.extent > 1 and all(_is_number(cell) or not cell for cell in row.cells)


def _holds_names(row: Record, below: list[Record], sample: LineSample, file: str) -> bool:
    columns = list(zip(*(other.cells for other in below if sample.fits(other)), strict=False))
    if not columns:
        return not any(map(_is_value, row.cells))
    over_values = [(cell, column) for cell, column in zip(row.cells, columns, strict=False) if _holds_values(column)]
    values = [(cell, column) for cell, column in over_values if _is_value(cell)]
    has_words = any(not _is_value(cell) and not _is_missing(cell) for cell, _ in over_values)
    if not values:
        if has_words:
            return True
        # Only text to go by: a name does not come again in its own column.
        repeats = any(cell and cell in column for cell, column in zip(row.cells, columns, strict=False))
        return not repeats and not any(map(_is_missing, row.cells[1 : sample.extent]))
    counts_up = _counts_up(values)
    if counts_up and (has_words or (int(values[0][0]) in YEARS and len(values) < sample.extent)):
        return True
    if has_words or (counts_up and len(values) > 2):
        raise ValueError(
            f"{file}, line {row.line}: {quoted(row.text)} could be the names of the columns or a row of "
            "data. Pass header=True or header=False."
        )
    return False


def _holds_values(column: tuple[str, ...]) -> bool:
    filled = [cell for cell in column if not _is_missing(cell)]
    return 2 * sum(map(bool, map(_is_value, filled))) >= max(1, len(filled))


def _counts_up(values: list[tuple[str, tuple[str, ...]]]) -> bool:
    """Whether the cells are 0, 1, 2 ... or evenly spaced years, over columns of other kinds of number."""
    if len(values) < 2 or not all(re.fullmatch("[0-9]{1,4}", cell) for cell, _ in values):
        return False
    numbers = [int(cell) for cell, _ in values]
    steps = {after - before for before, after in pairwise(numbers)}
    if numbers[0] in YEARS and len(steps) == 1 and 0 not in steps:
        return not all(cell.isdecimal() and len(cell) == 4 and int(cell) in YEARS for cell in values[0][1])
    return numbers[0] in (0, 1) and steps == {1} and not any(all(map(str.isdecimal, c)) for _, c in values)


def _are_names(row: Record, sample: LineSample) -> bool:
    names = [cell.strip() for cell in row.cells[: row.extent]]
    return len(names) == sample.extent > 1 and not any(not name or _is_value(name) for name in names)


def _first_row(sample: LineSample, options: ReadOptions, file: str) -> Record:
    """Where a table without a header starts. Only a line that cannot be part of it is passed over."""
    starts_with_values = _holds_values(tuple(row.cells[0] for row in sample.body))
    for row in sample.rows:
        first = row.cells[0]
        is_padded_title = row.extent == 1 and sample.extent > 2 and starts_with_values
        if sample.fits(row) and (not is_padded_title or _is_value(first) or _is_missing(first)):
            return row
        is_title = options.skip_lines is None and not any(map(_is_value, row.cells))
        # One name over "1,5" may be a single column with decimal commas.
        is_plain = row.extent == 1 and (sample.separator, sample.width) != (",", 2)
        if not (row.text.startswith("#") or (is_title and (is_plain or options.header is False))):
            break
    raise _unclear_top(row, sample, file)


def _unclear_top(row: Record, sample: LineSample, file: str) -> ValueError:
    return ValueError(
        f"{file}, line {row.line}: {quoted(row.text)} has {row.extent} fields, but the rows below have "
        f"{sample.width} when split at {sample.separator!r}. If the line is not part of the table, pass "
        f"skip_lines={row.line}. Otherwise correct it, or pass the right separator."
    )


def _with_names(sample: LineSample, header: list[str], first_line: int) -> Layout:
    rows = (row for row in sample.rows if row.line >= first_line and sample.fits(row))
    filled = {position for row in rows for position, cell in enumerate(row.cells) if cell}
    names = {
        position: unicodedata.normalize("NFC", name)
        for position, name in enumerate(header)
        if name or position in filled
    }
    return Layout(sample.separator, first_line, max(sample.width, max(names) + 1), names)
