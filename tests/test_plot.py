import importlib
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot as plt
from sklearn import linear_model
from sklearn.datasets import load_iris, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import gdcore
from gdcore import LinearRegression, LogisticRegression, SoftmaxRegression, plot

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 2)) * [1, 2] + [0.5, 0]
y = X @ [2, -1] + 1 + rng.normal(size=40)
DESIGN = np.column_stack([X, np.ones(40)])


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


def textbook(design, rate, steps, start=0.0):
    """The weights at the start and after each step, and the loss at each."""
    path = [np.zeros(design.shape[1]) + start]
    for _ in range(steps):
        path.append(path[-1] - rate * 2 * design.T @ (design @ path[-1] - y) / len(y))
    return np.array(path), np.mean((np.array(path) @ design.T - y) ** 2, axis=1)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_xydata()


def assert_contours_follow(ax, loss):
    contours = ax.collections[0]
    for level, path in list(zip(contours.levels, contours.get_paths(), strict=True))[3:]:
        np.testing.assert_allclose([loss(point) for point in path.vertices], level, rtol=0.01)


def pixels(ax):
    """The centre of each cell of the coloured plane, and its class number."""
    image = ax.images[0]
    left, right, bottom, top = image.get_extent()
    cells = np.asarray(image.get_array())
    grid = np.meshgrid(np.linspace(left, right, cells.shape[1]), np.linspace(bottom, top, cells.shape[0]))
    assert image.origin == "lower"
    return np.stack(grid, axis=-1).reshape(-1, 2), cells.ravel()


def test_without_matplotlib_the_import_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "gdcore.plot")
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        importlib.import_module("gdcore.plot")


@pytest.mark.parametrize(
    "draw",
    [
        lambda model, ax: plot.history(model, ax=ax),
        lambda model, ax: plot.learning_rates(model, X, y > 2, ax=ax),
        lambda model, ax: plot.descent_path(model, X, y > 2, ax=ax),
        lambda model, ax: plot.decision_boundary(model, X, y > 2, ax=ax),
    ],
)
def test_a_plot_uses_the_given_axes_and_leaves_the_model_alone(draw):
    model = LogisticRegression(warm_start=True, init="normal", random_state=np.random.default_rng(1))
    before, ax = pickle.dumps(model.fit(X, y > 2)), plt.subplots()[1]
    assert draw(model, ax) is ax
    assert pickle.dumps(model) == before
    assert len(plt.get_fignums()) == 1


def test_history_puts_each_loss_at_the_weights_it_was_measured_on():
    model = LinearRegression(learning_rate=0.05, max_iter=8, tol=None).fit(X, y, X_val=X[:9], y_val=y[:9])
    ax = plot.history(model)
    path, losses = textbook(DESIGN, 0.05, 8)
    val_losses = np.mean((path @ DESIGN[:9].T - y[:9]) ** 2, axis=1)
    np.testing.assert_allclose(line(ax, "training loss"), np.c_[0:8, losses[:-1]])
    np.testing.assert_allclose(line(ax, "validation loss"), np.c_[1:9, val_losses[1:]])


@pytest.mark.parametrize("penalty", [{"l2": 2.0}, {"l1": 0.5, "standardize": True}])
@pytest.mark.parametrize("options", [{}, {"learning_rate": 0.05}, {"learning_rate": 0.02, "batch_size": 7}])
def test_history_leaves_the_penalty_out_of_both_losses(options, penalty, tmp_path):
    model = LinearRegression(max_iter=8, tol=None, **options, **penalty).fit(X, y, X_val=X, y_val=y, coef_init=[3, 3])
    gdcore.save(model, tmp_path / "model")
    ax = plot.history(gdcore.load(tmp_path / "model"))
    training, validation = line(ax, "training loss"), line(ax, "validation loss")
    np.testing.assert_allclose(training[1:], validation[:-1])
    assert validation[-1, 1] == pytest.approx(np.mean((model.predict(X) - y) ** 2))
    assert not options or training[0, 1] == pytest.approx(np.mean((X @ [3, 3] - y) ** 2))


@pytest.mark.parametrize("form", [lambda m: m, lambda m: m.history_, make_pipeline])
def test_history_shows_the_rate_and_no_validation_that_was_not_made(form):
    decay = gdcore.ExponentialDecay(0.1, decay_steps=1, decay_rate=0.9)
    ax = plot.history(form(LinearRegression(learning_rate=decay, max_iter=5, tol=None).fit(X, y)))
    assert legend(ax) == ["training loss", "learning rate"]
    np.testing.assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), 0.1 * 0.9 ** np.arange(5))


@pytest.mark.parametrize("rate", [1.0, 1e150, 1e300])
def test_history_draws_a_divergence(rate):
    with pytest.raises(gdcore.DivergenceError) as caught:
        LinearRegression(learning_rate=rate).fit(X, y)
    ax = plot.history(caught.value)
    ax.figure.canvas.draw()
    assert ax.get_title() == f"diverged at step {caught.value.step}"
    assert ax.lines[0].get_ydata()[0] == pytest.approx(np.mean(y**2))


def test_history_needs_a_fit():
    with pytest.raises(NotFittedError):
        plot.history(LinearRegression())


def test_learning_rates_draws_textbook_curves_with_their_statuses():
    ax = plot.learning_rates(LinearRegression(max_iter=200), X, y, [1e-9, 0.1, 1], coef_init=[1, 1])
    assert legend(ax) == ["1e-09: stalled", "0.1: converged", "1: diverged"]
    drawn = line(ax, "0.1: converged")[:, 1]
    np.testing.assert_allclose(drawn, textbook(DESIGN, 0.1, len(drawn) - 1, [1, 1, 0])[1])


@pytest.mark.parametrize("rates", [[0.1, 0.3], [0.1, 1e300], [1e300]])
def test_a_diverged_curve_is_marked_and_does_not_stretch_the_axis(rates):
    ax = plot.learning_rates(LinearRegression(), X, y, rates)
    ax.figure.canvas.draw()
    curve = ax.lines[-1]
    assert curve.get_marker() == "X"
    assert curve.get_ydata()[curve.get_markevery()[0]] < ax.get_ylim()[1] < 2 * np.mean(y**2)


def test_default_rates_lie_on_both_sides_of_the_largest_stable_one():
    ax = plot.learning_rates(LinearRegression(), 1000 * X, y)
    design = DESIGN * [1000, 1000, 1]
    stable = 1 / np.linalg.eigvalsh(design.T @ design / len(y))[-1]
    rates = [float(label.split(":")[0]) for label in legend(ax)]
    np.testing.assert_allclose(rates, stable * np.array([0.001, 0.01, 0.1, 0.5, 5]), rtol=0.1)


def test_default_rates_exist_for_classes_that_one_step_separates():
    assert len(plot.learning_rates(LogisticRegression(), [[-2], [-1], [1], [2]], [0, 0, 1, 1]).lines) == 5


def test_schedules_are_named_and_all_runs_share_a_random_start():
    def slow(step):
        return 0.01

    model = LinearRegression(init="normal", max_iter=5)
    ax = plot.learning_rates(model, X, y, [gdcore.InverseTimeDecay(0.1, 5, 1.0), slow, "auto"])
    assert [label.split(":")[0] for label in legend(ax)] == [
        "InverseTimeDecay(0.1, 5, 1.0, False)",
        "slow",
        "auto",
    ]
    np.testing.assert_allclose([curve.get_ydata()[0] for curve in ax.lines], ax.lines[0].get_ydata()[0])


def test_descent_path_of_a_slope_and_an_intercept():
    design = DESIGN[:, [0, 2]]
    model = LinearRegression(learning_rate=0.1, max_iter=6)
    ax = plot.descent_path(model, X[:, :1], y, coef_init=[-1], intercept_init=3)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), textbook(design, 0.1, 6, [-1, 3])[0])
    np.testing.assert_allclose(line(ax, "minimum")[0], np.linalg.lstsq(design, y)[0])
    assert_contours_follow(ax, lambda w: np.mean((design @ w - y) ** 2))
    assert (ax.get_ylabel(), ax.get_aspect()) == ("intercept", 1)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"high": 3}])
def test_descent_path_contours_count_the_penalty_and_the_weights(class_weight):
    labels, weights = np.where(y > 3, "high", "low"), np.linspace(0.5, 2, 40)
    ax = plot.descent_path(LogisticRegression(class_weight=class_weight), X, labels, sample_weight=weights)
    high = labels == "high"
    if class_weight == "balanced":
        weights = weights * weights.sum() / 2 / np.where(high, weights[high].sum(), weights[~high].sum())
    elif class_weight:
        weights = weights * np.where(high, 3, 1)
    best = linear_model.LogisticRegression(tol=1e-10).fit(X, labels, weights)

    def loss(w):
        losses = np.logaddexp(0, np.where(high, 1, -1) * (X @ w + best.intercept_))
        return (weights @ losses + w @ w / 2) / weights.sum()

    np.testing.assert_allclose(line(ax, "minimum"), best.coef_, rtol=0.01)
    assert_contours_follow(ax, loss)


def test_descent_path_begins_at_the_random_start_and_obeys_a_callback():
    model = LinearRegression(learning_rate=0.1, init="normal", fit_intercept=False)
    drawn = plot.descent_path(model, X, y, callback=lambda state: state.iteration == 3).lines[0].get_xydata()
    assert drawn[0].all()
    np.testing.assert_allclose(drawn, textbook(X, 0.1, 3, drawn[0])[0])


@pytest.mark.parametrize("rate", [0.35, 100])
def test_a_diverging_path_is_drawn_and_leaves_the_frame(rate):
    ax = plot.descent_path(LinearRegression(learning_rate=rate, fit_intercept=False), X, y)
    drawn = ax.lines[0].get_xydata()
    assert legend(ax)[0].startswith("diverged")
    np.testing.assert_allclose(drawn, textbook(X, rate, len(drawn) - 1)[0])
    assert not ax.viewLim.contains(*drawn[-1])
    assert ax.viewLim.width < 20


def test_descent_path_shows_each_mini_batch_step():
    model = LinearRegression(learning_rate=0.05, batch_size=16, shuffle=False, max_iter=2)
    path = [np.zeros(3)]
    for rows in [slice(16), slice(16, 32), slice(32, 40)] * 2:
        path.append(path[-1] - 0.1 * DESIGN[rows].T @ (DESIGN[rows] @ path[-1] - y[rows]) / len(y[rows]))
    np.testing.assert_allclose(plot.descent_path(model, X, y).lines[0].get_xydata(), np.array(path)[:, :2])


def test_the_path_of_shuffled_batches_at_the_automatic_rate_ends_where_the_fit_does():
    model = LinearRegression(batch_size=8, max_iter=12, tol=None, random_state=3)
    drawn = plot.descent_path(model, X[:, :1], y).lines[0].get_xydata()
    assert len(drawn) == 1 + 12 * 5
    np.testing.assert_allclose(drawn[-1], [*model.fit(X[:, :1], y).coef_, model.intercept_])


def test_two_runs_share_a_frame_a_legend_and_one_set_of_contours():
    ax = plot.descent_path(LinearRegression(learning_rate=0.1, max_iter=5), X, y, coef_init=[-20, 9])
    plot.descent_path(LinearRegression(learning_rate=0.05, batch_size=4, max_iter=2), X, y, ax=ax)
    runs = [line for line in ax.lines if len(line.get_xdata()) > 1]
    assert legend(ax) == [runs[0].get_label(), runs[1].get_label(), "start", "minimum"]
    assert "20 steps" in legend(ax)[1] and "batch_size=4" in legend(ax)[1]
    assert runs[0].get_color() != runs[1].get_color() and len(ax.collections) == 1
    assert all(ax.viewLim.contains(*point) for run in runs for point in run.get_xydata())


def test_separable_classes_have_no_minimum_to_mark():
    ax = plot.descent_path(LogisticRegression(learning_rate=1, max_iter=20), X, X[:, 0] > X[:, 1])
    assert legend(ax)[1:] == ["start"]


@pytest.mark.parametrize(
    ("draw", "model", "table", "target", "message"),
    [
        (plot.descent_path, LinearRegression(), DESIGN, y, "two coefficients.*X has 3"),
        (plot.descent_path, LinearRegression(fit_intercept=False), X[:, :1], y, "two coefficients.*X has 1"),
        (plot.descent_path, LinearRegression(), X, X, "2 outputs"),
        (plot.descent_path, SoftmaxRegression(), X, y > 2, "2 outputs or classes"),
        (
            plot.descent_path,
            LinearRegression(),
            pl.DataFrame({"a": ["p", "q"] * 20}),
            y,
            "columns of numbers",
        ),
        (plot.descent_path, make_pipeline(LinearRegression()), X, y, "last step"),
        (plot.decision_boundary, LinearRegression(), X, y, "needs a classifier"),
        (plot.decision_boundary, LogisticRegression(), DESIGN, y > 2, "two columns"),
        (plot.decision_boundary, LogisticRegression(), X, y[1:] > 2, "40 rows, but y has 39"),
        (lambda *given: plot.learning_rates(*given, []), LinearRegression(), X, y, "rates is empty"),
    ],
)
def test_what_cannot_be_drawn_is_refused_before_a_figure_opens(draw, model, table, target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(model, table, target)
    assert not plt.get_fignums()


@pytest.mark.parametrize("classes", [2, 3, 12])
def test_decision_boundary_agrees_with_scikit_learn(classes):
    points, labels = make_blobs(120, centers=classes, random_state=0)
    model = LogisticRegression()
    ax = plot.decision_boundary(model, points, labels)
    grid, regions = pixels(ax)
    oracle = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(points, labels)
    assert np.mean(regions == oracle.predict(grid)) > 0.995
    for k, dots in enumerate(ax.collections):
        np.testing.assert_array_equal(dots.get_offsets(), points[labels == k])
        np.testing.assert_allclose(ax.images[0].to_rgba(k), 0.25 * dots.get_facecolor()[0] + 0.75)
    assert len({tuple(dots.get_facecolor()[0]) for dots in ax.collections}) == classes
    assert not hasattr(model, "coef_")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_decision_boundary_of_a_pipeline_on_a_frame(frame):
    iris, labels = load_iris(return_X_y=True)
    table = frame({"length": iris[:, 0], "width": iris[:, 1]})
    model = make_pipeline(gdcore.StandardScaler(), LogisticRegression()).fit(table, labels)
    ax = plot.decision_boundary(model, table[:60], labels[:60])
    grid, regions = pixels(ax)
    scaled = (grid - iris[:, :2].mean(axis=0)) / iris[:, :2].std(axis=0)
    assert np.mean(regions == (scaled @ model[-1].coef_.T + model[-1].intercept_).argmax(axis=1)) > 0.9999
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("length", "width")


def test_decision_boundary_takes_one_hot_rows_and_labels_new_to_the_model():
    codes = np.digitize(y, [0, 3])
    one_hot = plot.decision_boundary(SoftmaxRegression(), X, np.eye(3)[codes])
    unseen = plot.decision_boundary(LogisticRegression().fit(X, codes.clip(0, 1)), X, codes)
    for ax in (one_hot, unseen):
        np.testing.assert_array_equal(ax.collections[2].get_offsets(), X[codes == 2])


def test_names_and_labels_stay_text():
    names, labels = ["$x_$", r"$\oops$"], np.where(y > 2, "_hidden", "$5^$")
    table = pl.DataFrame(X, schema=names)
    boundary = plot.decision_boundary(LogisticRegression(), table, labels)
    path = plot.descent_path(LogisticRegression(), table, labels)
    for ax in (boundary, path):
        ax.figure.canvas.draw()  # each of these is an error as mathtext
        assert ax.get_xlabel().endswith(names[0])
    assert legend(boundary) == ["$5^$", "_hidden"]


def test_the_path_has_the_losses_above_and_the_standardised_weights_below():
    frame = pl.DataFrame({"_small": X[:, 0] / 1000, "$large$": X[:, 1] * 1000, "noise": np.cos(np.arange(40))})
    model = LinearRegression(l1=[0, 0.1, 100], l2=[0, 5], standardize=True).fit(frame, y)
    above, below = plot.path(make_pipeline(model)).figure.axes
    above.figure.canvas.draw()
    assert above.get_position().y0 > below.get_position().y1 and below.get_xlabel() == "l1"
    losses = model.path_.val_loss.mean(axis=1).reshape(3, 2)[::-1]
    np.testing.assert_allclose([above.lines[0].get_ydata(), above.lines[2].get_ydata()], losses.T)
    lines = {line.get_label(): line.get_ydata() for line in below.lines}
    unpenalised = np.linalg.lstsq(np.c_[frame.to_numpy(), np.ones(40)], y)[0][:3] * frame.to_numpy().std(axis=0)
    np.testing.assert_allclose([lines[name][-1] for name in frame.columns], unpenalised, rtol=1e-4)
    texts = [text.get_text() for text in below.get_legend().get_texts()]
    assert texts[1] == f"l1 = {model.l1_:g}, l2 = 0" and texts[-1] == "noise"


@pytest.mark.parametrize("options", [{"l2": "cv"}, {"l2": [0]}, {"l1": [1e6, 1e7]}, {"l1": "cv", "learning_rate": 0.1}])
def test_a_path_is_drawn_on_axes_that_are_in_no_grid(options):
    ax = plt.figure().add_axes((0.1, 0.3, 0.8, 0.6))
    assert plot.path(LinearRegression(**options).fit(X, y), ax=ax) is ax
    ax.figure.canvas.draw()


def test_a_model_without_a_path_is_told_how_to_get_one():
    with pytest.raises(ValueError, match='l1="cv"'):
        plot.path(LinearRegression().fit(X, y))


def test_history_draws_no_rate_for_the_default_solver():
    ax = plot.history(make_pipeline(LinearRegression().fit(X, y)))
    assert legend(ax) == ["training loss"] and len(ax.figure.axes) == 1


def test_the_steps_on_columns_of_very_unlike_sizes_stay_in_sight():
    ax = plot.descent_path(LinearRegression(learning_rate=1e-9, max_iter=50), X * [1, 1e4], y)
    assert np.ptp(ax.lines[0].get_ydata()) > 0.05 * ax.viewLim.height


def test_standardised_steps_are_drawn_on_the_bowl_of_the_standardised_columns():
    table = X * [1, 1e4] + [7, 3e4]
    ax = plot.descent_path(LinearRegression(learning_rate=0.2, standardize=True), table, y)
    assert ax.get_aspect() == pytest.approx(table[:, 1].std() / table[:, 0].std())
    assert_contours_follow(ax, lambda coef: np.var(table @ coef - y))
