from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from widemargin import SVC, plot


def words(texts):
    return [text.get_text() for text in texts]


@pytest.mark.parametrize("classes", [2, 3])
def test_roc_areas_are_scikit_learns(ax, awkward, classes):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=200)
    scores = rng.integers(1, 5, (200, classes)) + 2 * np.eye(classes)[y]  # with many ties
    scores /= scores.sum(axis=1, keepdims=True)
    area = roc_auc_score(y, scores[:, 1] if classes == 2 else scores, multi_class="ovr")
    plot.roc(np.array(list("abc"))[y], dict.fromkeys(awkward, scores), ax=ax).figure.draw_without_rendering()
    assert words(ax.get_legend().get_texts()) == [f"{name} ({area:.3f})" for name in awkward]
    assert np.trapezoid(*ax.lines[1].get_data()[::-1]) == pytest.approx(area, abs=0.002)


def test_roc_refuses_what_has_no_curve(ax):
    with pytest.raises(ValueError, match="two classes"):
        plot.roc([1, 1], [0.2, 0.4], ax=ax)
    with pytest.raises(ValueError, match="3 rows of 3 classes"):
        plot.roc([0, 1, 2], [0.2, 0.4, 0.1], ax=ax)


def test_confusion_has_true_classes_in_rows(ax, awkward):
    first, second, third = awkward
    plot.confusion([first, first, second, third], [second, second, second, first], ax=ax)
    ax.figure.draw_without_rendering()
    assert words(ax.get_yticklabels()) == words(ax.get_xticklabels()) == awkward
    assert "".join(words(ax.texts)) == "020010100"


def test_long_labels_stay_distinct(ax):
    labels = [f"patients in stage {stage} of the disease" for stage in (1, 2)]
    assert words(plot.confusion(labels, labels, ax=ax).get_yticklabels()) == labels


def test_heat_map_outlines_the_best_cell_of_a_pipelines_search(ax):
    grid = {"svc__C": [100, 0.01], "svc__gamma": ["scale", 50, 0.001]}
    search = GridSearchCV(make_pipeline(SVC()), grid, cv=3).fit(*load_iris(return_X_y=True))
    plot.heat_map(search, ax=ax)
    assert words(ax.get_xticklabels()) == ["0.001", "50", "scale"]
    assert words(ax.get_yticklabels()) == ["0.01", "100"]
    cells = {text.get_position(): text.get_text() for text in ax.texts}
    assert cells[tuple(ax.patches[0].get_center())] == f"{search.best_score_:.3f}"


def test_heat_map_leaves_dropped_cells_blank(ax):
    cells = [{"C": C, "gamma": gamma} for C in (1, 2) for gamma in (1, 2)]
    plot.heat_map({"params": cells, "mean_test_score": [0.5, np.nan, 0.6, 0.7]}, ax=ax)
    assert words(ax.texts) == ["0.500", "0.600", "0.700"]
    with pytest.raises(ValueError, match="both C and gamma"):
        plot.heat_map({"params": [{"C": 1}], "mean_test_score": [0.5]}, ax=ax)


def test_effect_of_C_has_margin_on_the_left_and_support_vectors_on_the_right(ax):
    path = SimpleNamespace(Cs=[0.1, 1], margin=[2, 1], n_support=[30, 10])
    left, right = plot.effect_of_C(path, ax=ax).figure.axes
    assert list(left.lines[0].get_ydata()) == path.margin
    assert list(right.lines[0].get_ydata()) == path.n_support


def test_importance_puts_the_largest_on_top(ax, awkward):
    plot.importance([*awkward, "a\x1b\n"], [[3, 5], [0, 0], [1, 1], [2, 2]], top=3, ax=ax)
    ax.figure.draw_without_rendering()
    assert words(ax.get_yticklabels()) == [awkward[2], r"a\x1b\n", awkward[0]]
    assert [bar.get_width() for bar in ax.patches] == [1, 2, 4]
