"""The records of a model's uncertainty, and of a Gaussian process's marginal likelihood."""

import numpy as np
from scipy import sparse

from mercer.estimators.common.sklearn_kernels import is_sklearn_kernel
from mercer.formulations.formulation import Fit
from mercer.io.model_files.checks import need
from mercer.io.model_files.record import Record, ValueRecord
from mercer.kernels import Kernel
from mercer.model.kernel_model import KernelModel
from mercer.model.posterior import CentresPosterior, Evidence, ExactPosterior


def _check_evidence(evidence: Evidence) -> None:
    need(isinstance(evidence.kernel, Kernel) or is_sklearn_kernel(evidence.kernel), "kernel")
    need(evidence.y.ndim == 2 and evidence.y.dtype == evidence.noise.dtype == float, "targets")
    need(evidence.noise.shape == evidence.y.shape[1:], "noise")
    X = evidence.X
    if X is not None:
        is_canonical = X.has_canonical_format if sparse.issparse(X) else X.flags.c_contiguous
        need(is_canonical and X.dtype == np.float64, "rows")


def check_uncertainty(fit: Fit) -> None:
    """Refuse a posterior or a likelihood whose sizes are not the model's."""
    model = fit.model
    posterior = fit.posterior
    evidence = fit.evidence
    if posterior is None:
        need(evidence is None, "posterior")
        return
    need(isinstance(model, KernelModel), "posterior")
    n_targets, n_vectors = model.coef.shape
    amplitudes = posterior.amplitudes
    need(amplitudes.shape == (n_targets,) and (amplitudes >= 0).all(), "amplitudes")
    if isinstance(posterior, ExactPosterior):
        noise = posterior.noise
        need(noise.ndim == 2 and noise.dtype == float and (noise >= 0).all(), "noise")
        need(len(noise) in (1, n_targets) and noise.shape[1] in (1, n_vectors), "noise")
    if isinstance(posterior, CentresPosterior):
        need(posterior.whitening.shape == posterior.root.shape == (n_vectors,) * 2, "posterior")
    if evidence is not None:
        shape = (n_vectors, model.width) if evidence.X is None else evidence.X.shape
        need(evidence.y.shape == (n_targets, shape[0]) and shape[1:] == (model.width,), "rows")


RECORDS: list[Record] = [
    ValueRecord("ExactPosterior", ExactPosterior),
    ValueRecord("CentresPosterior", CentresPosterior),
    ValueRecord("Evidence", Evidence, check=_check_evidence),
]
