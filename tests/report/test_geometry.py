import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.datasets import make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from widemargin import SVC, SVR, plot


def blobs(classes=2):
    return make_blobs(60, centers=[(-1, -1), (1.5, 0.5), (-1, 2.5)][:classes], random_state=0)


def drawn(ax, gid):
    return [collection for collection in ax.collections if collection.get_gid() == gid]


def vertices(contour):
    return contour.get_paths()[0].vertices


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_lines_lie_where_the_score_is_zero_and_one(ax, kernel):
    X, y = blobs()
    model = SVC(kernel=kernel).fit(X, y)
    assert plot.boundary(model, X, y, ax=ax) is ax
    np.testing.assert_allclose(model.decision_function(vertices(drawn(ax, "boundary")[0])), 0, atol=0.01)
    for side, margin, slack in zip([-1, 1], drawn(ax, "margin"), drawn(ax, "slack"), strict=True):
        np.testing.assert_allclose(model.decision_function(vertices(margin)), side, atol=0.01)
        np.testing.assert_allclose(model.decision_function(np.array(slack.get_segments())[:, 1]), side, atol=0.01)
    np.testing.assert_array_equal(drawn(ax, "support")[0].get_offsets(), X[np.sort(model.support_)])


@pytest.mark.parametrize("probability", [False, True])
def test_linear_slack_lines_have_the_slacks_length(ax, probability):
    X, y = blobs()
    model = SVC(kernel="linear", probability=probability).fit(X, y)
    plot.boundary(model, X, y, ax=ax)
    lines = np.concatenate([slack.get_segments() for slack in drawn(ax, "slack")])
    slack = model.slack(X, y)
    lengths = np.linalg.norm(lines[:, 0] - lines[:, 1], axis=1)
    np.testing.assert_allclose(np.sort(lengths), np.sort(slack[slack > model.tol]) * model.margin_, atol=1e-6)


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_many_classes_in_a_pipeline_with_awkward_names(ax, awkward, multi_class, frame):
    X, y = blobs(3)
    X, y = frame({awkward[0]: X[:, 0] * 1000, "_b": X[:, 1]}), np.array(awkward)[y]
    model = make_pipeline(StandardScaler(), SVC(multi_class=multi_class)).fit(X, y)
    plot.boundary(model, X, y, ax=ax).figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()][:3] == awkward
    assert ax.get_xlabel() == awkward[0]
    assert len(drawn(ax, "margin")) == 3
    assert len(drawn(ax, "support")[0].get_offsets()) == len(model[-1].support_)


def test_other_classifiers_get_only_a_boundary(ax):
    X, y = blobs()
    plot.boundary(LinearDiscriminantAnalysis().fit(X, y), X, y, ax=ax)
    assert drawn(ax, "boundary") and not drawn(ax, "margin")


def test_sparse_rows_and_a_model_with_no_boundary(ax):
    X, y = scipy.sparse.csr_matrix(np.ones((6, 2))), [0, 1] * 3
    plot.boundary(SVC(kernel="linear").fit(X, y), X, y, ax=ax).figure.draw_without_rendering()
    assert not drawn(ax, "boundary")


def test_refusals(ax):
    X, y = blobs()
    with pytest.raises(ValueError, match="two features, and X has 4"):
        plot.boundary(SVC().fit(np.tile(X, 2), y), np.tile(X, 2), y, ax=ax)
    with pytest.raises(ValueError, match="for a classifier"):
        plot.boundary(SVR().fit(X, y), X, y, ax=ax)
    with pytest.raises(ValueError, match="not one of the model's classes"):
        plot.boundary(SVC().fit(X, y), X, y + 1, ax=ax)


def test_losses_meet_at_the_boundary_and_only_the_hinge_reaches_zero(ax):
    hinge, logistic, _ = (line.get_data() for line in plot.losses(ax=ax).lines)
    np.testing.assert_allclose(np.interp([-1, 0, 1, 2], *hinge), [2, 1, 0, 0], atol=1e-12)
    assert np.interp(0, *logistic) == pytest.approx(1)
    assert logistic[1].min() > 0


def test_plot_is_an_attribute_of_the_package_and_makes_its_own_figure():
    code = "import matplotlib, widemargin; matplotlib.use('agg'); assert widemargin.plot.losses().lines"
    subprocess.run([sys.executable, "-c", code], check=True)
