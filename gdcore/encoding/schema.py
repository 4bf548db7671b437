"""Learning the terms of a data set from its rows, and the one error that lists all that is wrong with its columns."""

from __future__ import annotations

import operator
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gdcore._native import scans
from gdcore.encoding.curves import chosen_columns, is_automatic, with_curves
from gdcore.encoding.interactions import chosen_pairs, with_interactions, with_new_pairs
from gdcore.encoding.levels import Level, Tally, check_level_count, level_problem
from gdcore.encoding.messages import listed, warn
from gdcore.encoding.parts import Part, input_columns
from gdcore.encoding.series import Frame
from gdcore.encoding.term import NOT_NUMBERS, Term
from gdcore.encoding.terms import NOT_SPARSE, Terms, as_sparse
from gdcore.sources.source import Source
from gdcore.sources.stream import StreamSource

NOT_CATEGORIES = (
    "Drop it (read_table takes drop=), or convert it to numbers. "
    "If its values really are categories, list it in categorical=."
)


MOST_PROBLEMS = 12  # that are spelt out


class Choices(NamedTuple):
    """What a model's parameters say about its columns."""

    categorical: Any  # the names or positions of the columns to one-hot encode besides those of text
    offsets: dict[str, Any]  # the name or position of the offset and of the exposure, if there are such
    fills_missing: bool
    expects_more: bool  # later calls bring more rows, so the levels that a column's type declares are learnt too
    smooth: Any = None
    interactions: Any = None


class Schema(NamedTuple):
    """What one pass over some rows shows of each input column, by its position."""

    terms: Terms  # with every feature taken for a number
    chosen: set[int]  # by categorical=
    tallies: dict[int, Tally]
    declared: dict[int, set[Level]]
    orders: dict[int, tuple[Level, ...]]  # that all the parts declare alike
    problems: dict[int, str]  # of columns that are neither text nor numbers
    uneven: set[int]  # text in some parts only

    @staticmethod
    def of(part: Part, choices: Choices, text: Collection[int] = ()) -> Schema:
        """The columns in `text` are taken for text, whatever they hold in this part."""
        terms = Terms.of(part.X, part.named | choices.offsets)
        chosen = set(() if choices.categorical is None else terms.positions(choices.categorical))
        found = Schema(terms, chosen, {}, {}, {}, {}, set())
        if not (chosen or isinstance(part.X, Frame)):
            return found
        if sparse.issparse(part.X):
            raise ValueError(NOT_SPARSE)
        for index, series in enumerate(input_columns(part, terms).series):
            if index in terms.offsets:
                continue
            if index in chosen or index in text or series.is_text():
                found.tallies[index] = series.tally()
                check_level_count(terms[index].title, len(found.tallies[index]))
                if order := series.declared_order():
                    found.orders[index] = order
                if choices.expects_more and (declared := series.declared_levels()):
                    found.declared[index] = set(declared)
            elif series.dtype is None:
                try:
                    series.numbers(terms[index].title, part.start, NOT_NUMBERS)
                except ValueError as error:
                    found.problems[index] = str(error)
        return found

    def merge(self, other: Schema) -> Schema:
        uneven = self.uneven | other.uneven | (self.tallies.keys() ^ other.tallies.keys())
        for index, more in other.tallies.items():
            if (tally := self.tallies.setdefault(index, more)) is not more:
                tally.add(more)
            check_level_count(self.terms[index].title, len(tally))
        for index, levels in other.declared.items():
            self.declared.setdefault(index, set()).update(levels)
        orders = {index: order for index, order in self.orders.items() if order == other.orders.get(index)}
        return self._replace(orders=orders, problems=other.problems | self.problems, uneven=uneven)

    def category(self, index: int) -> Term:
        """The term of a categorical column. In a declared order, a missing value stays last."""
        levels, declared = self.tallies[index].ordered()[0], self.orders.get(index, ())
        if index in self.declared:
            names = [*levels, *self.declared[index]]
            levels = Tally.of(names, np.zeros(len(names)))[0].ordered()[0]
        rank_of = {level: rank for rank, level in enumerate(declared)}
        ranks = [rank_of.get(level, len(declared)) for level in levels] if declared else []
        order = () if ranks == sorted(ranks) else tuple(np.argsort(ranks, kind="stable").tolist())
        return replace(self.terms[index], levels=levels, order=order)


def plain_terms(parts: Source[Part], offsets: dict[str, Any] | None = None) -> Terms:
    """The terms of a data set, with every feature taken for a number."""
    return parts.reduce(lambda part: Terms.of(part.X, part.named | (offsets or {})), lambda first, _: first)


def learn_terms(parts: Source[Part], choices: Choices, rows: int) -> Terms:
    """The terms of a new model, with their levels, fill values and knots."""
    found = parts.reduce(lambda part: Schema.of(part, choices), Schema.merge)
    if uneven := found.uneven:  # where a part has only blanks, the others decide
        text = {index for index in uneven if found.tallies[index].ordered()[0] != (None,)}
        if text:
            found = parts.reduce(lambda part: Schema.of(part, choices, text), Schema.merge)
        found = found._replace(tallies={i: tally for i, tally in found.tallies.items() if i not in uneven - text})
    terms = found.terms
    if found.tallies:
        for index in found.tallies.keys() - found.chosen:
            if problem := level_problem(*found.tallies[index].ordered()):
                found.problems[index] = f"{terms[index].title} {problem}. {NOT_CATEGORIES}"
        terms = terms.with_terms({index: found.category(index) for index in found.tallies})
    if found.problems:
        raise _refusal(parts, found._replace(terms=terms), choices.fills_missing)
    if choices.fills_missing:
        terms = replace(terms, fills=_means(parts, terms))
    if choices.interactions is not None:
        terms = with_interactions(terms, parts, choices.interactions)
    return terms if choices.smooth is None else with_curves(terms, parts, choices.smooth, rows)


def keep_terms(known: Terms, parts: Source[Part], choices: Choices) -> Terms:
    """The terms of a model that goes on training. They stay as they are, since its coefficients belong to them."""
    if choices.categorical is not None and not known.categories.keys() >= set(known.positions(choices.categorical)):
        raise ValueError("categorical lists a column that the model has learnt as numbers. Fit a fresh model.")
    if chosen_pairs(known, choices.interactions) != [term.columns for term in known.interactions.values()]:
        raise ValueError("interactions differs from what the model has learnt with. Fit a fresh model.")
    if not is_automatic(choices.smooth) and set(chosen_columns(known, choices.smooth)) != known.curves.keys():
        raise ValueError("smooth differs from the curves that the model has learnt. Fit a fresh model.")
    if known.names or known.offsets or choices.offsets:
        _compare(known, plain_terms(parts, choices.offsets))
    if choices.fills_missing == (known.fills is not None):
        return known
    return replace(known, fills=_means(parts, known) if choices.fills_missing else None)


def with_new_levels(terms: Terms, parts: Source[Part]) -> Terms:
    """The terms, with the levels that these rows are the first to have at the end of each category."""
    if not terms.categories:
        return terms

    def find(part: Part) -> list[dict[Level, None]]:
        series = input_columns(part, terms).series
        return [term.names_in(series[index]) for index, term in terms.categories.items()]

    found, grown = parts.reduce(find, lambda a, b: list(map(operator.or_, a, b))), {}
    for (index, term), names in zip(terms.categories.items(), found, strict=True):
        if new := term.new_levels(names):
            check_level_count(term.title, len(term.levels) + len(new))
            grown[index] = term.with_levels(new)
    return with_new_pairs(terms.with_terms(grown), parts)


def _compare(known: Terms, given: Terms) -> None:
    by_name = known.names is not None and given.names is not None
    before, now = (
        {term.role: term.name if by_name else index for index, term in terms.offsets.items()}
        for terms in (known, given)
    )
    if before != now:
        raise ValueError(f"The model has learnt with {before or 'no offset'}, not {now or 'none'}. Fit a fresh model.")
    for role, (_, name) in given.fit_only.items():
        if name in (known.names or ()):
            raise ValueError(
                f"The {role} (column {name!r}) is one that the model has learnt as a feature. Fit a fresh model."
            )
    met = {*(known.names or ()), *(name for _, name in known.fit_only.values())}
    if known.names and (new := sorted(set(given.names or ()) - met)):
        warn(f"The model has no coefficient for the new column {listed(new)}, and leaves it out.")


def _means(parts: Source[Part], terms: Terms) -> np.ndarray:
    """The weighted mean of the numbers in each input column, or 1 for a column that is no numeric feature."""

    def sums(part: Part) -> np.ndarray:
        X, totals = input_columns(part, terms), np.empty((2, terms.count))
        if terms.is_sparse_frame(X):
            X = as_sparse(X, terms, part.start)
        if sparse.issparse(X):
            weights = np.ones(len(part)) if part.weights is None else part.weights
            gaps, known = X.copy(), X.copy()
            gaps.data = np.isnan(gaps.data)
            known.data[~np.isfinite(known.data)] = 0
            totals[:] = weights @ known, weights.sum() - weights @ gaps
        else:
            for index, series in enumerate(X.series):
                if index not in terms.categories and index not in terms.offsets:
                    values = series.floats(terms[index].title, part.start, NOT_NUMBERS)
                    totals[:, index] = scans.find_gaps(values, part.weights)[4:]
        totals[:, [*terms.categories, *terms.offsets]] = 1
        return totals

    totals, weights = parts.reduce(sums, operator.add)
    if not (weights > 0).all():
        raise ValueError(f"{terms[int(np.argmin(weights > 0))].title} has no values, so it has no mean. Drop it.")
    return totals / weights


def _refusal(parts: Source[Part], found: Schema, fills_missing: bool) -> ValueError:
    """The error for columns that must go. Only now that the fit has failed are the others searched for gaps."""
    terms, to_drop, to_fill = found.terms, dict(found.problems), {}
    numeric = [index for index in range(terms.count) if index not in to_drop and index not in terms.special]

    def count(part: Part) -> np.ndarray:
        series = input_columns(part, terms).series
        counts = [scans.find_gaps(series[index].floats("", 0, ""), None) for index in numeric]
        return np.array([(gaps[0], gaps[2], len(part)) for gaps in counts])

    for index, (nans, infinities, rows) in zip(numeric, parts.reduce(count, operator.add).tolist(), strict=True):
        title = terms[index].title
        if infinities:
            to_drop[index] = f"{title} has {_values(infinities, 'infinite (inf)')}. Drop it, or replace them."
        elif nans == rows:
            to_drop[index] = f"{title} has no values. Drop it."
        elif nans and not fills_missing:
            to_fill[index] = f"{title} has {_values(nans, 'missing (NaN)')}. Fill them, or drop their rows."
    problems = [problem for _, problem in sorted((to_drop | to_fill).items())]
    if len(problems) > 1:
        lines = [f"X has {len(problems):,} problems:", *problems[:MOST_PROBLEMS]]
        if len(problems) > MOST_PROBLEMS:
            lines.append(f"{len(problems) - MOST_PROBLEMS:,} more.")
        problems = ["\n- ".join(lines)]
    if len(to_drop) < len(terms.features):
        problems.append(
            f"This fits without the columns to drop: {_remedy(parts, found, sorted(to_drop), bool(to_fill))}"
        )
    return ValueError("\n".join(problems))


def _values(count: int, kind: str) -> str:
    return f"{count:,} {kind} value{'s' if count > 1 else ''}"


def _remedy(parts: Source[Part], found: Schema, dropped: list[int], has_gaps: bool) -> str:
    """The source code of a call that fits without the `dropped` columns."""
    terms, named = found.terms, parts.reduce(lambda part: part.named, lambda first, _: first)

    def spell(part: Part) -> tuple[Any, list[Any], str]:
        labels = input_columns(part, terms).labels
        gone = [labels[index] for index in dropped] if labels else dropped
        return labels, gone, part.X.call_without(gone)

    labels, gone, table = parts.reduce(spell, lambda first, _: first)

    def afterwards(index: int) -> Any:
        return labels[index] if labels else index - sum(other < index for other in dropped)

    options = ['missing="mean"'] if has_gaps else []
    if found.chosen:
        options.append(f"categorical={[afterwards(index) for index in sorted(found.chosen)]}")
    options += [f"{term.role}={afterwards(index)!r}" for index, term in terms.offsets.items()]
    weights = f", sample_weight={named['sample_weight']!r}" if "sample_weight" in named else ""
    model = f"model.set_params({', '.join(options)})" if options else "model"
    if isinstance(parts, StreamSource):
        return f"{model}.fit(scan_table(..., drop={gone}){weights})"
    return f"{model}.fit({table}, {repr(named['y']) if 'y' in named else 'y'}{weights})"
