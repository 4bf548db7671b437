"""One error for all that is wrong with a table's columns, with the call that cures it."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from gdcore._native import scans
from gdcore.encoding.columns import Columns
from gdcore.encoding.parts import Part
from gdcore.sources.source import Source
from gdcore.sources.stream import StreamSource

MOST_PROBLEMS = 12  # that are spelt out


def refusal(parts: Source[Part], columns: Columns, faults: dict[int, str], chosen: set[int], fill: bool) -> ValueError:
    """`faults` says why some columns must go. Only now that the fit has failed are the others searched for gaps."""
    numeric = [i for i in range(columns.count) if i not in faults and i not in columns.levels]

    def count(part: Part) -> np.ndarray:
        found = [scans.find_gaps(part.X.series[columns.places[i]].floats("", 0, ""), None) for i in numeric]
        return np.array([(gaps[0], gaps[2], len(part)) for gaps in found])

    faults, blanks = dict(faults), {}
    for position, (nans, infinities, rows) in zip(numeric, parts.reduce(count, operator.add).tolist(), strict=True):
        title = columns.title(position)
        if infinities:
            faults[position] = f"{title} has {_values(infinities, 'infinite (inf)')}. Drop it, or replace them."
        elif nans == rows:
            faults[position] = f"{title} has no values. Drop it."
        elif nans and not fill:
            blanks[position] = f"{title} has {_values(nans, 'missing (NaN)')}. Fill them, or drop their rows."
    problems = [problem for _, problem in sorted((faults | blanks).items())]
    if len(problems) > 1:
        more = [f"{len(problems) - MOST_PROBLEMS:,} more."] * (len(problems) > MOST_PROBLEMS)
        problems = ["\n- ".join([f"X has {len(problems):,} problems:", *problems[:MOST_PROBLEMS], *more])]
    if len(faults) < columns.count:
        problems.append(f"This fits without the columns to drop: {_cure(parts, columns, faults, chosen, bool(blanks))}")
    return ValueError("\n".join(problems))


def _values(count: int, kind: str) -> str:
    return f"{count:,} {kind} value{'s' * (count > 1)}"


def _cure(parts: Source[Part], columns: Columns, faults: dict[int, str], chosen: set[int], fill: bool) -> str:
    dropped = [columns.places[i] for i in sorted(faults)]
    places = [column.position for column in columns.added] + [columns.places[i] for i in sorted(chosen)]

    def spell(part: Part) -> tuple[list[Any], str, list[Any]]:
        labels = part.X.labels or range(part.X.shape[1])
        kept = [labels[i] if part.X.labels else i - sum(j < i for j in dropped) for i in places]
        gone = [labels[i] for i in dropped]
        return gone, part.X.call_without(gone), kept

    gone, table, kept = parts.reduce(spell, lambda first, _: first)
    categorical, named = kept[len(columns.added) :], {column.role: column.name for column in columns.aside}
    options = ['missing="mean"'] * fill + [f"categorical={categorical}"] * bool(chosen)  # positions have moved
    options += [f"{column.role}={label!r}" for column, label in zip(columns.added, kept, strict=False)]
    weights = f", sample_weight={named['sample_weight']!r}" if "sample_weight" in named else ""
    model = f"model.set_params({', '.join(options)})" if options else "model"
    if isinstance(parts, StreamSource):
        return f"{model}.fit(scan_table(..., drop={gone}){weights})"
    return f"{model}.fit({table}, {repr(named['y']) if 'y' in named else 'y'}{weights})"
