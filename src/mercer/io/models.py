"""Saves, loads and exports fitted models."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from mercer.estimators.common.base import Estimator
from mercer.io.export_differences import lower_bound_warning, spelling_warning, vote_warning
from mercer.io.files import FilePath
from mercer.io.libsvm import conversion
from mercer.io.libsvm.liblinear_model import read_liblinear_model, write_liblinear_model
from mercer.io.libsvm.libsvm_model import read_libsvm_model, write_libsvm_model
from mercer.io.model_files.archive import read_archive, write_archive
from mercer.table_models.pipeline import TablePipeline
from mercer.table_models.table_model import TableModel
from mercer.tables.preprocessor import Preprocessor

FORMATS = ("onnx", "libsvm", "liblinear")
TRAINING_ROWS = "{} holds training rows, so share it only as you would the data."


class TrainingRowsWarning(UserWarning):
    """A model that holds training rows was saved."""


def parts_of(model: Any) -> tuple[Any, Preprocessor | None]:
    """Return the fitted Mercer estimator within a model, and its preprocessor."""
    if not isinstance(model, Estimator | TableModel | TablePipeline):
        raise ValueError(
            f"This needs a Mercer estimator or Tuned, not a {type(model).__name__}. "
            "Let Tuned prepare the table, or use pickle."
        )
    check_is_fitted(model)
    if isinstance(model, Estimator):
        model.report_  # noqa: B018  A Gaussian process passes that check before its fit.
        return model, None
    model = model._pipeline if isinstance(model, TableModel) else model
    return model.estimator_, model.preprocessor_


def holds_training_rows(model: Any) -> bool:
    """Say whether a model has rows of its data: as vectors, or to measure novelty by."""
    vectors = getattr(parts_of(model)[0].model_, "vectors", None)
    if vectors is not None and vectors.size:
        return True
    return getattr(model, "neighbourhood_", None) is not None and not hasattr(model, "compaction_")


def save(model: Any, path: FilePath) -> None:
    """Write a fitted estimator, or a model of a table, to a .mercer file, atomically.

    The file holds the table's preprocessing and the intervals too. Scorers and splitters that are
    objects are left out. A callable kernel and a Pipeline are refused, since they are code.
    A ``TrainingRowsWarning`` says if the file holds training rows, as all but those of linear
    estimators and compact models do.
    """
    holds_rows = holds_training_rows(model)
    write_archive(model, path)
    if holds_rows:
        remedy = " Save its compact() to leave them out." if hasattr(model, "compact") else ""
        warnings.warn(TRAINING_ROWS.format(path) + remedy, TrainingRowsWarning, stacklevel=2)


def load(path: FilePath) -> Any:
    """Read a .mercer file, or a LIBSVM or LIBLINEAR model. No code in the file is ever run.

    Raises a ValueError if the file is damaged or is no model.
    """
    with open(path, "rb") as stream:
        start = stream.read(20).removeprefix(b"\xef\xbb\xbf")
    if start.startswith(b"PK"):
        return read_archive(path)
    if start.startswith(b"svm_type"):
        return conversion.to_estimator(read_libsvm_model(path))
    if start.startswith(b"solver_type"):
        return conversion.to_estimator(read_liblinear_model(path))
    what = "is not a model file of Mercer, LIBSVM or LIBLINEAR" if start else "is empty"
    raise ValueError(f"{path} {what}.")


def export(
    model: Any, path: FilePath, format: str | None = None, coverage: float | None = None
) -> None:
    """Write a fitted model for other software, or say what the format cannot hold.

    It warns if the file would predict otherwise than the model, with the share that changes.

    Parameters
    ----------
    model : a fitted estimator, ``Tuned``, ``MercerRegressor`` or ``MercerClassifier``
    path : str or path
    format : "onnx", "libsvm" or "liblinear"
        By default, the ending of ``path``. ONNX needs the ``onnx`` extra.
    coverage : float, optional
        Adds the ends of ``predict_interval`` to an ONNX graph.
    """
    format = format or Path(path).suffix[1:].lower()
    if format not in FORMATS:
        raise ValueError(f"Name a format, or end the file's name with one: {', '.join(FORMATS)}.")
    estimator, preprocessor = parts_of(model)
    if preprocessor is not None and preprocessor.steps is not None:
        raise ValueError(
            f"The {format} format cannot hold the steps of a Pipeline. "
            "Fit to their output, or let Tuned prepare the table."
        )
    if coverage is not None and format != "onnx":
        raise ValueError(f"The {format} format cannot hold intervals. Export the model to ONNX.")
    if coverage is not None and not hasattr(model, "intervals_"):
        raise ValueError(
            "Only a regression by MercerRegressor, Tuned or mercer fit has intervals. "
            "Export this model without a coverage."
        )
    first_index = getattr(getattr(model, "origin_", None), "first_index", 1)
    if format == "libsvm":
        foreign = conversion.to_libsvm(estimator, preprocessor)
        write_libsvm_model(replace(foreign, first_index=first_index), path)
        difference = vote_warning(estimator) or lower_bound_warning(model, preprocessor)
    elif format == "liblinear":
        if not first_index:
            raise ValueError(
                "LIBLINEAR's format cannot hold the index 0 that these data have. "
                "Export the model to ONNX, or number the columns from 1."
            )
        write_liblinear_model(conversion.to_liblinear(estimator, preprocessor), path)
        difference = lower_bound_warning(model, preprocessor)
    else:
        try:
            from mercer.io.onnx.intervals import Uncertainty
            from mercer.io.onnx.model import write_onnx
        except ModuleNotFoundError:
            raise ImportError("Exporting to ONNX needs its package: pip install onnx") from None
        uncertainty = None
        if coverage is not None:
            levels = model.interval_levels(coverage)
            uncertainty = Uncertainty(model.intervals_, model.neighbourhood_, levels)
        write_onnx(estimator, preprocessor, uncertainty, path)
        difference = spelling_warning(preprocessor)
    if difference:
        warnings.warn(difference, stacklevel=2)
