"""The first rows of a file, split by the separator that suits them best."""

from __future__ import annotations

from collections import Counter
from itertools import islice

from gdcore.readers.options import ReadOptions
from gdcore.readers.records import SPACES, Record, records
from gdcore.readers.spelling import PADDING, is_missing, is_number, is_value, quoted

SEPARATORS = "\t;|,"  # rarest in ordinary text first, which settles a tie
SAMPLE_ROWS = 200  # enough to outvote a long title, and quick to look at
NOTE_LINES = 20  # so few lines of words under rows of numbers are not another table


class LineSample:
    """The first rows of a file as one separator splits them, and the shape that most of them have."""

    def __init__(self, text: str, separator: str, line: int) -> None:
        self.separator = separator
        self.rows = [
            row._replace(cells=[cell.strip(PADDING) for cell in row.cells])
            for row in islice(records(text, separator, line), SAMPLE_ROWS)
        ]
        voters = _above_notes([row for row in self.rows if not row.text.startswith("#")] or self.rows)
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

    def joins_numbers(self) -> bool:
        """Whether every row has a cell of numbers that are lined up with spaces."""
        return all(any("  " in cell and _is_several_numbers(cell) for cell in row.cells) for row in self.body)

    def digits(self) -> int:
        """How much of the text this separator turns into numbers."""
        return sum(len(cell) for cell in self.cells() if is_number(cell))


def _above_notes(rows: list[Record]) -> list[Record]:
    """Without the lines of words after an empty line, which could outvote a short table."""
    for end in range(len(rows) - 1, max(1, len(rows) - NOTE_LINES), -1):
        before, last, note = rows[end - 2 : end + 1]
        if any(map(is_value, note.cells)):
            break
        if note.line > last.line + 1 and len(before.cells) == len(last.cells) > 1 and any(map(is_value, last.cells)):
            return rows[:end]
    return rows


def best_sample(text: str, line: int, options: ReadOptions) -> LineSample:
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
    if any(other.separator in cell and not is_number(cell) for cell in spaced.cells()):
        return False
    if other.separator == "," and spaced.n_fitting > other.n_fitting:
        return True
    joined = sum(map(_is_several_numbers, other.cells()))
    return spaced.n_fitting >= other.n_fitting and joined >= len(other.body)


def _is_several_numbers(cell: str) -> bool:
    parts = cell.split()
    return len(parts) > 1 and not is_number(cell) and all(is_number(part) or is_missing(part) for part in parts)


def unclear_top(row: Record, sample: LineSample, file: str) -> ValueError:
    return ValueError(
        f"{file}, line {row.line}: {quoted(row.text)} has {row.extent} fields, but the rows below have "
        f"{sample.width} when split at {sample.separator!r}. If the line is not part of the table, pass "
        f"skip_lines={row.line}. Otherwise correct it, or pass the right separator."
    )
