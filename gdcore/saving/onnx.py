"""Fitted estimators as ONNX graphs.

They use ONNX's general operators in float64, because its own linear models and scalers are float32. This module imports
onnx, which is an extra, so it is itself imported on first use.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from sklearn.pipeline import Pipeline

from gdcore.encoding.levels import PLAIN_WORDS, Level, level_of, plain_levels
from gdcore.encoding.messages import warn
from gdcore.encoding.term import PAIR_BASE, Curve, Interaction
from gdcore.encoding.terms import Terms
from gdcore.fitted import Fitted
from gdcore.models.base import Model
from gdcore.saving.estimators import foreign
from gdcore.transformers.pca import PCA
from gdcore.transformers.scalers import UNBOUNDED, Scaler

ML = "ai.onnx.ml"
IR_VERSION, OPSET, ML_OPSET = 8, 17, 2  # old enough for most runtimes


class Graph:
    """An ONNX graph under construction. Its values are known by their names."""

    def __init__(self, name: str) -> None:
        self.name, self.ml_opset = name, ML_OPSET
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._taken: set[str] = set()  # by the inputs, which come before any node, and the outputs
        self._names = (name for number in count() if (name := f"gdcore/{number}") not in self._taken)

    def __call__(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        """Add a node, and return its result. An argument that is no name becomes a constant."""
        names = [argument if isinstance(argument, str) else self._constant(argument) for argument in arguments]
        self._nodes.append(helper.make_node(operator, names, [result := next(self._names)], **attributes))
        return result

    def input(self, name: str, dtype: Any, *tail: int) -> str:
        """Declare an input, one row of which has the shape `tail`."""
        self._inputs.append(self._declared(name, dtype, tail))
        return name

    def output(self, name: str, value: str, dtype: Any, *tail: int) -> None:
        self._outputs.append(self._declared(name, dtype, tail))
        self._nodes.append(helper.make_node("Identity", [value], [name]))

    def serialized(self) -> bytes:
        graph = helper.make_graph(self._nodes, self.name, self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML, self.ml_opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="gdcore")
        return model.SerializeToString()

    def _constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), name := next(self._names)))
        return name

    def _declared(self, name: str, dtype: Any, tail: tuple[int, ...]) -> Any:
        if not name or name in self._taken:
            raise ValueError(
                f"Cannot export a column named {name!r}: ONNX needs a name of its own for each input and output. "
                "Rename the column, and fit again."
            )
        self._taken.add(name)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["rows", *tail])


ML_OPSET_OF_DOUBLE_KEYS = 4
PADDED_WIDTHS = range(2, 6)  # to which zeros may pad a code: from a month's to a postcode's


class GraphTable(ABC):
    """The input columns of an estimator in a graph, as an input each or as one matrix."""

    def __init__(self, graph: Graph, terms: Terms) -> None:
        self.graph, self.terms = graph, terms

    @staticmethod
    def of_inputs(graph: Graph, terms: Terms) -> GraphTable:
        """Declare the graph's inputs. An array that held text has one for each column, named x0, x1 and so on."""
        if terms.names is None and all(_as_numbers(term.levels) is not None for term in terms.categories.values()):
            return MatrixInput(graph, terms, graph.input("X", np.float64, terms.count))
        return ColumnInputs(graph, terms)

    def filled(self, positions: Sequence[int]) -> str:
        """`numbers`, with the fill values in place of NaN."""
        numbers, fills = self.numbers(positions), self.terms.fills
        if fills is None:
            return numbers
        return self.graph("Where", self.graph("Equal", numbers, numbers), numbers, fills[list(positions)])

    @abstractmethod
    def numbers(self, positions: Sequence[int]) -> str:
        """Some columns, side by side."""

    @abstractmethod
    def codes(self, position: int) -> str:
        """The number of each row's level, or the count of levels for one that is unknown."""

    def _numbered(self, values: str, position: int, numbers: Sequence[int], **keys: object) -> str:
        unknown = len(self.terms[position].levels)
        return self.graph("LabelEncoder", values, domain=ML, values_int64s=numbers, default_int64=unknown, **keys)


class ColumnInputs(GraphTable):
    def __init__(self, graph: Graph, terms: Terms) -> None:
        super().__init__(graph, terms)
        self._inputs = [
            graph.input(terms.name(i), object if i in terms.categories else np.float64) for i in range(terms.count)
        ]

    def numbers(self, positions: Sequence[int]) -> str:
        return self.graph("Concat", *(self.graph("Unsqueeze", self._inputs[i], [1]) for i in positions), axis=1)

    def codes(self, position: int) -> str:
        """A graph cannot parse text, so it lists the usual spellings of each level."""
        term = self.terms[position]
        others = [*PLAIN_WORDS, *plain_levels(term.levels).values()]
        for level in term.levels:
            if level and level.lstrip("-").isdigit():
                others += [f"{level}.0", *map(level.zfill, PADDED_WIDTHS)]
        numbers = term.matches(others) | {level: number for number, level in enumerate(term.levels)}
        if (doubles := _as_numbers(term.levels)) is not None:
            numbers |= {repr(double): number for double, number in doubles.items()}
        if (missing := numbers.pop(None, None)) is not None and None in term.levels:
            numbers[""] = missing
            if doubles is not None:
                numbers["None"] = missing
            if "" in term.levels:
                warn(
                    f'{term.title} had both "" and missing values, and the ONNX file takes "" for '
                    "missing. To tell them apart, give the empty text another name and fit again."
                )
        return self._numbered(self._inputs[position], position, list(numbers.values()), keys_strings=list(numbers))


class MatrixInput(GraphTable):
    def __init__(self, graph: Graph, terms: Terms, matrix: str) -> None:
        super().__init__(graph, terms)
        self._matrix = matrix

    def numbers(self, positions: Sequence[int]) -> str:
        is_whole = list(positions) == list(range(self.terms.count))
        return self._matrix if is_whole else self.graph("Gather", self._matrix, positions, axis=1)

    def codes(self, position: int) -> str:
        if (keys := _as_numbers(self.terms[position].levels)) is None:
            raise ValueError(f"Cannot export: {self.terms[position].title} holds text, but is fed by a transformer.")
        self.graph.ml_opset = ML_OPSET_OF_DOUBLE_KEYS
        values = self.graph("Gather", self._matrix, position, axis=1)
        tensor = numpy_helper.from_array(np.array(list(keys)))
        return self._numbered(values, position, list(keys.values()), keys_tensor=tensor)


def _as_numbers(levels: tuple[Level, ...]) -> dict[float, int] | None:
    """The level's number for each double that stands for one, if all are numbers. 0.1 may have been a float32."""
    try:
        numbers = np.array(levels, object).astype(np.float64)
    except ValueError:
        return None
    with np.errstate(over="ignore"):
        singles = numbers.astype(np.float32)
    doubles: dict[float, int] = {}
    for values in (singles, numbers):
        doubles |= {float(value): i for i, value in enumerate(values) if levels[i] and level_of(value) == levels[i]}
    if None in levels:
        doubles[np.nan] = levels.index(None)
    return doubles if len(set(doubles.values())) == len(levels) else None


# The means, from the linear predictors. The runtimes' own Sigmoid loses its tails.
INVERSE_LINKS: dict[str, Callable[[Graph, str], str]] = {
    "identity": lambda graph, z: z,
    "log": lambda graph, z: graph("Exp", z),
    "logit": lambda graph, z: graph("Div", 1.0, graph("Add", 1.0, graph("Exp", graph("Mul", z, [1.0, -1.0])))),
    "multinomial logit": lambda graph, z: graph("Softmax", z, axis=1),
}


def graph_of(estimator: Any) -> Graph:
    steps = list(_steps(estimator))
    if not steps or any(isinstance(step, Model) for step in steps[:-1]):
        raise ValueError("Cannot export this Pipeline: it needs a step, and only its last may be a model.")
    graph = Graph(type(estimator).__name__)
    table = GraphTable.of_inputs(graph, steps[0]._terms)
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if isinstance(step, Model):
            _predict(table, step._fitted)
            continue
        matrix = table.numbers(range(table.terms.count))
        matrix = _projected(graph, matrix, step) if isinstance(step, PCA) else _rescaled(graph, matrix, step)
        if following is None:
            graph.output("transformed", matrix, np.float64, len(step.get_feature_names_out()))
        else:
            table = _handed_on(graph, matrix, step, following)
    return graph


def _steps(estimator: Any) -> Iterator[Any]:
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            if step not in (None, "passthrough"):
                yield from _steps(step)
    elif isinstance(estimator, Model | Scaler | PCA):
        yield estimator
    else:
        raise foreign(estimator, "export")


def _handed_on(graph: Graph, matrix: str, step: Any, following: Any) -> GraphTable:
    """One step's result as the next one's input. As in `predict`, columns go by name if the steps pass frames."""
    names, terms = step.get_feature_names_out().tolist(), following._terms
    passes_frames = getattr(step, "_sklearn_output_config", {}).get("transform", "default") != "default"
    if passes_frames and terms.names is not None:
        places = {name: place for place, name in enumerate(names)}
        if places.keys() >= set(terms.names):
            return MatrixInput(graph, terms, graph("Gather", matrix, [places[name] for name in terms.names], axis=1))
    elif len(names) == terms.count:
        return MatrixInput(graph, terms, matrix)
    raise ValueError(
        f"Cannot export: {type(following).__name__} was not fitted on the columns that {type(step).__name__} gives. "
        "Fit the Pipeline as a whole."
    )


def _rescaled(graph: Graph, matrix: str, scaler: Scaler) -> str:
    for operator, term in zip(("Sub", "Div", "Mul", "Add"), scaler._scaling(), strict=True):
        operand: Any = np.asarray(term, np.float64)
        if operand.size == 1:  # a runtime may fold a lone constant into the next MatMul, as a float32
            operand = graph("Expand", operand, graph("Shape", matrix))
        matrix = graph(operator, matrix, operand)
    if scaler._bounds() != UNBOUNDED:  # unlike Clip, this is sure to keep NaN
        for beyond, bound in zip(("Less", "Greater"), map(float, scaler._bounds()), strict=True):
            matrix = graph("Where", graph(beyond, matrix, bound), bound, matrix)
    return matrix


def _projected(graph: Graph, matrix: str, pca: PCA) -> str:
    coef, intercepts = pca._projection()
    return graph("Add", graph("MatMul", matrix, coef.T), intercepts)


def _scores(table: GraphTable, fitted: Fitted) -> str:
    graph, terms, parameters = table.graph, fitted.terms, fitted.effects()
    coef = parameters[:, :-1].T
    scores: Any = parameters[:, -1]
    if numeric := [index for index in range(terms.count) if index not in terms.special]:
        scores = graph("Add", graph("MatMul", table.filled(numeric), coef[terms.firsts[numeric]]), scores)
    for index in terms.categories:
        by_level = np.pad(coef[terms.span(index)], ((0, 1), (0, 0)))  # an unknown level adds nothing
        scores = graph("Add", graph("Gather", by_level, table.codes(index)), scores)
    for index, curve in terms.curves.items():
        scores = graph("Add", _curve(table, curve, coef[terms.span(index)]), scores)
    for index, interaction in terms.interactions.items():
        scores = graph("Add", _interaction(table, interaction, coef[terms.span(index)]), scores)
    for term in terms.offsets.values():
        values = table.numbers(term.columns)
        scores = graph("Add", graph("Log", values) if term.role == "exposure" else values, scores)
    return scores


def _curve(table: GraphTable, curve: Curve, coef: np.ndarray) -> str:
    """A row's piece is the count of the inner knots that it has reached."""
    graph, values, knots = table.graph, table.filled(curve.columns), curve.knots
    reached = graph("Cast", graph("GreaterOrEqual", values, knots[1:-1]), to=TensorProto.INT64)
    pieces, heights = graph("ReduceSum", reached, [1], keepdims=0), curve.at(knots) @ coef
    slopes = graph("Gather", coef[0] + np.diff(curve.basis, axis=0) @ coef[1:] / np.diff(knots)[:, None], pieces)
    along = graph("Sub", values, graph("Gather", knots[:, None], pieces))
    return graph("Add", graph("Gather", heights, pieces), graph("Mul", along, slopes))


def _interaction(table: GraphTable, term: Interaction, coef: np.ndarray) -> str:
    graph, by_level = table.graph, np.pad(coef, ((0, 1), (0, 0)))  # an unknown level or pair adds nothing
    codes = [table.codes(side.columns[0]) for side in term.sides if side.levels]
    if term.pairs is not None:
        keys = graph("Add", graph("Mul", codes[0], PAIR_BASE), codes[1])
        numbers = {"keys_int64s": term.pairs.tolist(), "values_int64s": list(range(term.width))}
        codes = [graph("LabelEncoder", keys, domain=ML, default_int64=term.width, **numbers)]
    product: Any = graph("Gather", by_level, codes[0]) if codes else coef
    for side in term.sides:
        if not side.levels:
            product = graph("Mul", table.filled(side.columns), product)
    return product


def _predict(table: GraphTable, fitted: Fitted) -> None:
    graph, loss, scores = table.graph, fitted.loss, _scores(table, fitted)
    means = INVERSE_LINKS[loss.link](graph, scores)
    if fitted.classes is not None:
        rivals = graph("Mul", scores, [0.0, 1.0]) if loss.outputs == 1 else scores  # a lone score faces 0
        labels = _labels(fitted.classes)
        graph.output("prediction", graph("Gather", labels, graph("ArgMax", rivals, axis=1, keepdims=0)), labels.dtype)
        graph.output("probabilities", means, np.float64, loss.mean_count)
    elif np.ndim(fitted.coef) == 1:
        graph.output("prediction", graph("Squeeze", means, [1]), np.float64)
    else:
        graph.output("prediction", means, np.float64, loss.outputs)


def _labels(classes: np.ndarray) -> np.ndarray:
    """Numbers and booleans keep their type. Any other label becomes its text."""
    typed = np.array(classes.tolist()) if classes.dtype == object else classes
    if typed.dtype.kind in "fiub":
        return typed
    return np.array([label.decode() if isinstance(label, bytes) else str(label) for label in classes], object)
