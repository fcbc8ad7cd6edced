"""LIBLINEAR's model files."""

import numpy as np

from mercer.io.files import FilePath, reading, writing
from mercer.io.libsvm.foreign import ForeignModel, Header, header_text
from mercer.io.libsvm.text import joined, parse_chunks
from mercer.model.linear_model import LinearModel
from mercer.model.link import Link
from mercer.runtime.arrays import spans

CRAMMER_SINGER = 4
ONE_CLASS = 21
SOLVERS = {
    0: "L2R_LR",
    1: "L2R_L2LOSS_SVC_DUAL",
    2: "L2R_L2LOSS_SVC",
    3: "L2R_L1LOSS_SVC_DUAL",
    CRAMMER_SINGER: "MCSVM_CS",
    5: "L1R_L2LOSS_SVC",
    6: "L1R_LR",
    7: "L2R_LR_DUAL",
    11: "L2R_L2LOSS_SVR",
    12: "L2R_L2LOSS_SVR_DUAL",
    13: "L2R_L1LOSS_SVR_DUAL",
    ONE_CLASS: "ONECLASS_SVM",
}


def logistic_link(kind: str, n_classes: int, file_order: tuple[int, ...]) -> Link:
    """Return how LIBLINEAR reads its scores. Only its logistic models have probabilities."""
    n_scores = n_classes if n_classes > 2 else 1
    sigmoids = np.tile([1.0, 0.0], (n_scores, 1)) if "_LR" in kind else None
    return Link("one_vs_rest", np.ones(n_classes, bool), sigmoids, file_order)


def read_liblinear_model(path: FilePath) -> ForeignModel:
    """Read a model. Its first column is index 1."""
    with reading(path) as stream:
        header = Header(stream, path, "w")
        kind = header.word("solver_type", SOLVERS.values())
        has_labels = "SVR" not in kind and kind != SOLVERS[ONE_CLASS]
        labels, order = header.labels() if has_labels else (None, np.arange(2))
        width = int(header.integers("nr_feature", minimum=1)[0])
        bias = header.numbers("bias")[0]
        n_scores = len(order) if len(order) > 2 or kind == SOLVERS[CRAMMER_SINGER] else 1
        lines = joined(parse_chunks(stream, path, n_scores, header.n_lines + 1), path)
        header.check_ending()
    weights = lines.leading.T
    n_weights = width + 1 if bias >= 0 else width
    if weights.shape[1] != n_weights or lines.rows.nnz:
        raise header.fault(f"it claims {width:,} features and has {weights.shape[1]:,} weights")
    if labels is not None and len(labels) == 2:  # LIBLINEAR's score is positive for its first.
        weights = weights[:1] * (1 if order[0] else -1)
        if kind == SOLVERS[CRAMMER_SINGER]:
            # The second class's weights are opposite, and Mercer's are the difference.
            weights = 2 * weights
    elif labels is not None:
        weights = weights[np.argsort(order)]
    intercept = bias * weights[:, -1] if bias >= 0 else np.zeros(len(weights))
    if kind == SOLVERS[ONE_CLASS]:
        intercept = header.one_class_intercept()
    model = LinearModel(np.ascontiguousarray(weights[:, :width]), intercept)
    link = None if labels is None else logistic_link(kind, len(labels), tuple(order.tolist()))
    return ForeignModel(kind, model, labels, link, {"bias": np.array([bias])})


def write_liblinear_model(foreign: ForeignModel, path: FilePath) -> None:
    """Write a model. Its intercept is the weight of a column of ``extras["bias"]``, or of ones."""
    model = foreign.model
    labels = foreign.labels
    if "bias" in foreign.extras:
        bias = float(foreign.extras["bias"][0])
    else:
        bias = 1.0 if model.intercept.any() and not foreign.is_one_class else -1.0
    weights = model.coef
    if bias >= 0:
        weights = np.column_stack([weights, model.intercept / (bias or 1)])
    if labels is not None and foreign.link is not None:
        order = foreign.file_order
        if len(order) > 2:
            weights = weights[order]
        elif order[0] == 0:
            weights = -weights
        if len(order) == 2 and foreign.kind == SOLVERS[CRAMMER_SINGER]:
            weights = weights * [[0.5], [-0.5]]
        labels = labels[order]
    fields = {
        "solver_type": foreign.kind,
        "nr_class": max(2, len(weights)),
        "label": labels,
        "nr_feature": model.coef.shape[1],
        "bias": bias,
        "rho": 0.0 - model.intercept if foreign.is_one_class else None,
    }
    line = "%.17g " * len(weights) + "\n"
    with writing(path) as stream:
        stream.write(header_text(fields, "w"))
        for part in spans(weights.shape[1], 2**16):
            numbers = (weights[:, part].T + 0.0).ravel().tolist()  # Adding 0 turns -0 into 0.
            stream.write((line * (part.stop - part.start) % tuple(numbers)).encode())
