"""Draw the pictures in docs/images."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes, make_moons
from sklearn.model_selection import train_test_split

from mercer import SVC, SVR, MercerRegressor, Tuned, reports

IMAGES = Path(__file__).parents[1] / "docs" / "images"

random = np.random.default_rng(0)
x = random.uniform(0, 10, (600, 1))
wave = 40 * np.sin(x[:, 0]) + random.normal(0, 3 + 2.5 * x[:, 0])
curve = Tuned(SVR(epsilon=0.4), {"C": [1, 10], "gamma": [0.3, 1, 3]}).fit(x, wave)

points, sides = make_moons(3400, noise=0.3, random_state=0)
moons = Tuned(SVC(probability=True)).fit(points[:400], sides[:400])

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
diabetes = Tuned(SVR()).fit(X_train, y_train)

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
reports.plot_fit(curve, x, wave, ax=left)
reports.plot_decision_boundary(moons, points[:400], sides[:400], ax=right)
figure.savefig(IMAGES / "fits.png", dpi=80)

figure, axes = plt.subplot_mosaic("aabbcc;dddeee;fffggg", figsize=(12, 11), layout="constrained")
reports.plot_predictions(diabetes, X_test, y_test, ax=axes["a"])
reports.plot_residuals(diabetes, X_test, y_test, ax=axes["b"])
reports.plot_importance(diabetes, X_test, y_test, ax=axes["c"])
reports.plot_search(diabetes, ax=axes["d"])
reports.plot_fit(curve, x, wave, ax=axes["e"])
reports.plot_decision_boundary(moons, points[:400], sides[:400], ax=axes["f"])
reports.plot_reliability(moons, points[400:], sides[400:], ax=axes["g"])
figure.savefig(IMAGES / "gallery.png", dpi=70)

table = X[["bmi", "s5", "bp", "age"]].assign(sex=np.where(X["sex"] == 1, "group 1", "group 2"))
panels = reports.plot_effects(MercerRegressor().fit(table, y), table, ["bmi", "bp", "sex"])
panels[0].figure.savefig(IMAGES / "effects.png", dpi=75)
