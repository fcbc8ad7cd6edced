"""Fit the three regressors to the diabetes data that scikit-learn ships."""

from sklearn.datasets import load_diabetes
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from mercer import LSSVR, SVR, KernelRidge

X, y = load_diabetes(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(scale(X), y, random_state=0)

print("Compiling the solvers, if this is their first run...")
SVR(epsilon=0).fit(X_train, y_train)

print(f"\nDiabetes progression: {len(y_train)} rows to train on, {len(y_test)} to test.")
print(f"{'model':<14}{'test RMSE':>10}{'support vectors':>17}{'gap':>10}{'seconds':>9}")
print(f"{'(the mean)':<14}{root_mean_squared_error(y_test, [y_train.mean()] * len(y_test)):>10.1f}")
for model in (
    SVR(C=50, epsilon=30, gamma=0.02),
    KernelRidge(kernel="rbf", gamma=0.02),
    LSSVR(gamma=0.02),
):
    report = model.fit(X_train, y_train).report_
    error = root_mean_squared_error(y_test, model.predict(X_test))
    share = (model.dual_coef_ != 0).sum() / len(y_train)
    name = type(model).__name__
    print(f"{name:<14}{error:>10.1f}{share:>17.0%}{report.gap:>10.0e}{report.seconds:>9.3f}")
