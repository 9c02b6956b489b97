"""A tour of support vector machines, from the separating hyperplane to many classes.

Run `python examples/tour.py [FOLDER]`. Each step prints what it found, and saves a picture in FOLDER (build/tour).
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_iris, make_blobs, make_circles
from sklearn.model_selection import train_test_split

from widemargin import SVC, NotSeparableError, plot

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/tour")
folder.mkdir(parents=True, exist_ok=True)


def panels(count, width=5.2, height=3.8):
    figure = Figure(figsize=(width * count, height), dpi=120, layout="compressed")
    return figure, figure.subplots(1, count)


# 1. Many lines separate these classes. C=inf finds the one farthest from both, and only the nearest rows decide it.
X, y = make_blobs(40, centers=[(-2, -1), (2, 1)], cluster_std=0.8, random_state=0)
model = SVC(kernel="linear", C=np.inf).fit(X, y)
print(f"Hard margin: {model.margin_[0]:.2f} on each side, set by {len(model.support_)} of {len(X)} rows.")
figure, ax = panels(1)
plot.boundary(model, X, y, ax=ax).set_title("The widest margin")
figure.savefig(folder / "hyperplane.png")

# 2. When classes overlap there is no such line. A soft margin lets rows fall short, at C for each unit of slack.
X, y = make_blobs(40, centers=[(-1.5, -0.7), (1.5, 0.7)], cluster_std=1.1, random_state=3)
y = np.where(y, "t = +1", "t = −1")
try:
    SVC(kernel="linear", C=np.inf).fit(X, y)
except NotSeparableError as error:
    print(f"Overlapping classes: {error}")
model = SVC(kernel="linear", C=0.3).fit(X, y)
figure, ax = panels(1, 6.2, 4.8)
plot.boundary(model, X, y, ax=ax).set_title(f"A soft margin: C = {model.C}, 1/|w| = {model.margin_[0]:.2f}")
figure.savefig(folder / "margin.png")

# 3. A small C buys a wide margin that rests on many rows. A large C fits the few rows near the boundary.
figure, axes = panels(2)
for C, ax in zip([0.02, 10], axes, strict=True):
    model = SVC(kernel="linear", C=C).fit(X, y)
    print(f"C = {C}: margin {model.margin_[0]:.2f}, {len(model.support_)} support vectors.")
    plot.boundary(model, X, y, ax=ax).set_title(f"C = {C}")
figure.savefig(folder / "cost.png")

# 4. Slack is the hinge loss. It is like the logistic loss, but zero beyond the margin, so most rows drop out.
figure, ax = panels(1)
plot.losses(ax=ax)
figure.savefig(folder / "losses.png")

# 5. A kernel draws the hyperplane in a richer space. Too large a gamma learns the training rows by heart.
X, y = make_circles(400, noise=0.22, factor=0.45, random_state=0)
X, X_test, y, y_test = train_test_split(X, y, train_size=120, stratify=y, random_state=1)
models = {
    "Linear": SVC(kernel="linear"),
    "Quadratic": SVC(kernel="poly", degree=2, coef0=1, C=10),
    "RBF, gamma = 1": SVC(gamma=1, C=10),
    "RBF, gamma = 100": SVC(gamma=100, C=10),
}
figure = Figure(figsize=(10.4, 7.6), dpi=120, layout="compressed")
for (name, model), ax in zip(models.items(), figure.subplots(2, 2).flat, strict=True):
    model.fit(X, y)
    print(f"{name}: accuracy {model.score(X, y):.2f} in training, {model.score(X_test, y_test):.2f} held out.")
    plot.boundary(model, X, y, slacks=False, ax=ax).set_title(name)
figure.savefig(folder / "kernels.png")

# 6. More classes take several binary machines: one for each pair, or one for each class against the rest.
iris = load_iris()
X, y = iris.data[:, :2], iris.target_names[iris.target]
figure, axes = panels(2, 6.2, 3.5)
for scheme, name, ax in zip(["ovo", "ovr"], ["One against one", "One against the rest"], axes, strict=True):
    model = SVC(gamma=0.5, C=5, multi_class=scheme).fit(X, y)
    print(f"{name}: {len(model.margin_)} machines, training accuracy {model.score(X, y):.2f}.")
    plot.boundary(model, X, y, slacks=False, ax=ax).set(title=name, xlabel="sepal length", ylabel="sepal width")
figure.savefig(folder / "classes.png")

print(f"The pictures are in {folder}.")
