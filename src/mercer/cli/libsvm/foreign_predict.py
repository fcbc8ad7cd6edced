"""``mercer svm-predict`` and ``mercer liblinear-predict``. They start without scikit-learn."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mercer.cli.libsvm.flags import LAPLACE_LINES, Flags, parse_flags, regression_figures
from mercer.io.files import check_destination, writing
from mercer.io.libsvm.foreign import ForeignModel
from mercer.io.libsvm.liblinear_model import read_liblinear_model
from mercer.io.libsvm.text import Lines, stream_libsvm
from mercer.runtime.arrays import Floats
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing

_USAGE = """Usage: mercer {} [options] test_file model_file output_file
-b 0|1  also write probabilities, if the model has them (0)
-q      print no result lines"""


def _flags(words: list[str], program: str) -> Flags:
    flags = parse_flags(words, {"b": 0, "q": False}, range(3, 4), _USAGE.format(program))
    flags.check_ranges("b")
    check_destination(flags.files[2], *flags.files[:2])
    return flags


def _output_rows(foreign: ForeignModel, scores: Floats, wants_probabilities: bool) -> Floats:
    """Return a row of the output for each row of scores."""
    predictions = foreign.predictions(scores)
    if not wants_probabilities or foreign.is_regression:
        return predictions[:, None]
    link = foreign.link
    if link is None or foreign.labels is None:
        bins = foreign.extras["prob_density_marks"].searchsorted(scores, "right")
        inside = (bins / 10).clip(0.001, 0.999)
        return np.column_stack([predictions, inside, 1 - inside])
    probabilities = link.probabilities(scores)[:, link.file_order]
    if link.scheme == "one_vs_one":  # LIBSVM then ignores its vote.
        predictions = foreign.labels[np.take(link.file_order, probabilities.argmax(axis=1))]
    return np.column_stack([predictions, probabilities])


def _outputs(
    foreign: ForeignModel, flags: Flags, first_index: int
) -> Iterator[tuple[Lines, Floats]]:
    finish = partial(_output_rows, foreign, wants_probabilities=flags["b"] == 1)
    resources = Resources()
    for lines in stream_libsvm(flags.files[0]):
        model, X = foreign.model.matched(lines.features(first_index))
        yield lines, model.predict(X, resources, finish)


def _predict(foreign: ForeignModel, flags: Flags, first_index: int, ending: str) -> None:
    actual = []
    predicted = []
    with computing(), writing(flags.files[2]) as stream:
        if flags["b"] and foreign.link and foreign.labels is not None:
            labels = foreign.labels[list(foreign.link.file_order)]
            stream.write(f"labels {' '.join(map(str, labels))}\n".encode())
        elif flags["b"] and foreign.kind == "one_class":
            stream.write(b"label normal outlier\n")
        for lines, rows in _outputs(foreign, flags, first_index):
            first = "%d" if rows.dtype.kind == "i" else "%.17g"
            line = first + " %g" * (rows.shape[1] - 1) + "\n"
            stream.write((line * len(rows) % tuple(rows.ravel().tolist())).encode())
            actual.append(lines.labels)
            predicted.append(rows[:, 0].copy())
        if not actual:
            raise ValueError(f"{flags.files[0]} has no rows.")
    truth = np.concatenate(actual)
    predictions = np.concatenate(predicted)
    if foreign.is_regression:
        error, correlation = regression_figures(truth, predictions)
        flags.tell(f"Mean squared error = {error:g} (regression)")
        flags.tell(f"Squared correlation coefficient = {correlation:g} (regression)")
    else:
        hits = np.count_nonzero(truth == predictions)
        flags.tell(f"Accuracy = {100 * hits / len(truth):g}% ({hits}/{len(truth)}){ending}")


def svm_predict(words: list[str]) -> None:
    """Predict with a LIBSVM model, by LIBSVM's rules."""
    from mercer.io.libsvm.libsvm_model import read_libsvm_model  # Only kernels need Numba.

    flags = _flags(words, "svm-predict")
    foreign = read_libsvm_model(flags.files[1], first_index=0)
    has_probabilities = bool(foreign.extras or (foreign.link and foreign.link.has_probabilities))
    if flags["b"] and not has_probabilities:
        raise ValueError("Model does not support probability estimates. Train it with -b 1.")
    if has_probabilities and not flags["b"]:
        flags.tell("Model supports probability estimates, but disabled in prediction.")
    if flags["b"] and foreign.is_regression:
        flags.tell(LAPLACE_LINES.format(f"{foreign.extras['probA'][0]:g}"))
    first_index = 1 if foreign.model.kernel.is_precomputed else 0  # Index 0 is then a serial.
    _predict(foreign, flags, first_index, ending=" (classification)")


def liblinear_predict(words: list[str]) -> None:
    """Predict with a LIBLINEAR model."""
    flags = _flags(words, "liblinear-predict")
    foreign = read_liblinear_model(flags.files[1])
    if flags["b"] and not (foreign.link and foreign.link.has_probabilities):
        raise ValueError("probability output is only supported for logistic regression")
    _predict(foreign, flags, first_index=1, ending="")
