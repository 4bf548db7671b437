"""How cells are written. The patterns mean the same to Python and to Polars."""

from __future__ import annotations

import unicodedata

# Stripped from the ends of a cell: spaces of several widths, and what exports leave unseen.
PADDING = " \t\n\u00a0\u2009\u202f\u3000\u200b\ufeff\0"
# Missing in any column.
MISSING_MARKS = ("", "?", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "<NA>", "\\N")
# Missing among numbers or booleans only, since in text "None" or "-" may be a level.
MISSING_NUMBER = (
    r"(?i:|\?+|\*+|\.+|[-\u2013\u2014]+|n\.?a\.?|#?n/a|<na>|-?nan|null|none|\\n"
    r"|#(?:div/0!|value!|ref!|num!|null!|name\?))"
)
# Between thousands, whatever the decimal mark: spaces of several widths, and apostrophes.
GROUPING = r" \u00a0\u2009\u202f'\u2019"


def _number(decimal: str, thousands: str) -> str:
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{thousands}{GROUPING}][0-9]{{3}})+|[0-9]+)"
    return rf"[-+\u2212]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
ANY_NUMBER = rf"(?:{NUMBER['.']}|{NUMBER[',']}|[-+]?(?i:inf|infinity))"
# A number with a currency, a percent sign or an accountant's minus. It is not read, but nor is it text.
AMOUNT = rf"[-(]?[$€£¥₩₹]?\s?{ANY_NUMBER}\s?[%$€£¥₩₹]?[-)]?"
# The label of a row of totals.
TOTAL = r"(?i:(?:grand |sub)?totals?|sum|summe|gesamt|합계|총계|合計|合计|总计):?"

QUOTED_CHARACTERS = 60  # of a line or a cell in a message


def quoted(text: str) -> str:
    """Show a line or a cell in a message."""
    return repr(text if len(text) <= QUOTED_CHARACTERS else text[:QUOTED_CHARACTERS] + "...")


def folded(name: str) -> str:
    """A column's name without the differences that people do not mean: case, spaces, underscores."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())
