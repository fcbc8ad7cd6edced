"""LIBSVM's model files."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from mercer import kernels
from mercer.io.files import FilePath, reading, writing
from mercer.io.libsvm.foreign import ForeignModel, Header, header_text, lone_class_link
from mercer.io.libsvm.text import formatted, joined, parse_chunks, quickest_form
from mercer.kernels.grams.operators import canonical
from mercer.model.kernel_model import KernelModel
from mercer.model.link import Link
from mercer.model.pairs import pairs_by_class
from mercer.runtime.arrays import Floats, Indices

SVM_TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNELS: dict[str, type[kernels.Kernel]] = {
    "linear": kernels.Linear,
    "polynomial": kernels.Polynomial,
    "rbf": kernels.RBF,
    "sigmoid": kernels.Sigmoid,
    "precomputed": kernels.Precomputed,
}
"""The file's words for the kernels, in the order of -t."""
_EXTRAS = {"probA": 1, "prob_density_marks": 10}
_LARGEST_NORMAL = 2**25


def _regrouped(
    model: KernelModel, sigmoids: Floats | None, order: Indices
) -> tuple[KernelModel, Floats | None]:
    """Return the model with its classes in another order, each pair positive for its first.

    Mercer's one score for two classes has the opposite sign, so it turns once more, either way.
    """
    n_classes = len(order)
    edges = np.cumsum([0, *model.class_sizes])
    turn = -1 if n_classes == 2 else 1
    pairs = pairs_by_class(n_classes)
    coef = []
    columns = []
    sources = np.zeros(len(model.intercept), np.int64)
    signs = np.zeros(len(model.intercept))
    for new, old in enumerate(order):
        others = np.delete(order, new)
        was_first = others > old
        is_first = np.arange(n_classes - 1) >= new
        flips = np.where(is_first == was_first, turn, -turn)
        rows = np.where(was_first, others - 1, others)  # A class has no row against itself.
        columns.append(np.arange(edges[old], edges[old + 1]))
        coef.append(model.coef[np.ix_(rows, columns[-1])] * flips[:, None])
        sources[pairs[new]] = pairs[old][rows]
        signs[pairs[new]] = flips
    taken = np.concatenate(columns)
    model = replace(
        model,
        coef=np.hstack(coef) + 0.0,
        intercept=model.intercept[sources] * signs + 0.0,
        vectors=model.vectors if model.kernel.is_precomputed else model.vectors[taken],
        support=model.support[taken],
        class_sizes=tuple(map(len, columns)),
        normal=None,
    )
    if sigmoids is not None:
        sigmoids = np.column_stack([sigmoids[sources, 0], sigmoids[sources, 1] * signs])
    return model, sigmoids


def read_libsvm_model(path: FilePath, first_index: int | None = None) -> ForeignModel:
    """Read a model. Its first column is index 1, or 0 if any support vector has that index."""
    with reading(path) as stream:
        header = Header(stream, path, "SV")
        kind = header.word("svm_type", SVM_TYPES)
        kernel_class = KERNELS[header.word("kernel_type", KERNELS)]
        labels, file_order = header.labels() if kind.endswith("svc") else (None, np.arange(2))
        n_classes = len(file_order)
        n_vectors = int(header.integers("total_sv")[0])
        if n_classes == 1:
            no_rows = np.zeros((0, 1))
            model = KernelModel(no_rows.T, np.zeros(1), kernels.Linear(), no_rows, np.arange(0), 0)
            return ForeignModel(kind, model, labels, lone_class_link("probA" in header))
        if kind == "one_class":
            intercept = header.one_class_intercept()
        else:
            intercept = -header.numbers("rho", math.comb(n_classes, 2))
        chunks = parse_chunks(stream, path, n_classes - 1, header.n_lines + 1)
        lines = joined(chunks, path)
        header.check_ending()
    if len(lines.labels) != n_vectors:
        raise header.fault(f"it claims {n_vectors:,} support vectors and has {len(lines.labels):,}")
    shape = {key: float(header.numbers(key)[0]) for key in kernel_class.takes}
    if shape.get("gamma", 0) < 0 or not 0 <= shape.get("degree", 0) < 2**31:
        raise header.fault("gamma or degree is out of range")
    kernel = kernel_class(**shape)
    if kernel.is_precomputed:
        serials = lines.rows[:, [0]].toarray().ravel()
        if ((serials < 1) | (serials >= 2**31) | (serials % 1 != 0)).any():
            raise header.fault("a support vector of a precomputed kernel must be 0:serial")
        support = serials.astype(np.int64) - 1
        n_rows = int(serials.max(initial=1))
        vectors = np.empty((0, 0))
    else:
        support = np.arange(n_vectors)
        n_rows = n_vectors
        first_index = lines.first_index if first_index is None else first_index
        vectors = canonical(quickest_form(lines.features(first_index)))
    sizes = () if labels is None else tuple(header.integers("nr_sv", n_classes).tolist())
    if sizes and sum(sizes) != n_vectors:
        raise header.fault("nr_sv does not add up to total_sv")
    coef = np.ascontiguousarray(lines.leading.T)
    model = KernelModel(coef, intercept, kernel, vectors, support, n_rows, sizes)
    link = None
    extras = {}
    if labels is None:
        extras = {key: header.numbers(key, size) for key, size in _EXTRAS.items() if key in header}
    else:
        sigmoids = None
        if "probA" in header:
            sigmoids = -np.column_stack([header.numbers(f"prob{k}", len(intercept)) for k in "AB"])
        model, sigmoids = _regrouped(model, sigmoids, np.argsort(file_order))
        link = Link("one_vs_one", np.ones(n_classes, bool), sigmoids, tuple(file_order.tolist()))
    if kernel.is_linear and len(intercept) * max(vectors.shape) <= _LARGEST_NORMAL:
        model = model.with_normal()
    return ForeignModel(kind, model, labels, link, extras, first_index=0 if first_index == 0 else 1)


def write_libsvm_model(foreign: ForeignModel, path: FilePath) -> None:
    """Write a model, with all the digits of its support vectors."""
    model = foreign.model
    link = foreign.link
    kernel = model.kernel
    fields = {
        "svm_type": foreign.kind,
        "kernel_type": next(word for word, cls in KERNELS.items() if cls is type(kernel)),
        **(kernel.named_parameters or {}),
    }
    tail = dict(foreign.extras)
    if link is not None and foreign.labels is not None:
        order = foreign.file_order
        model, sigmoids = _regrouped(model, link.sigmoids, order)
        tail["label"] = foreign.labels[order]
        if sigmoids is not None:
            tail["probA"], tail["probB"] = -sigmoids.T
        tail["nr_sv"] = np.array(model.class_sizes)
    fields |= {"nr_class": len(model.coef) + 1, "total_sv": len(model.support)}
    if kernel.is_precomputed:
        vectors = sparse.csr_array(model.support[:, None] + 1.0)
        first_index = 0
    else:
        vectors = model.vectors
        first_index = foreign.first_index
    with writing(path) as stream:
        stream.write(header_text(fields | {"rho": 0.0 - model.intercept} | tail, "SV"))
        stream.writelines(formatted(model.coef.T, vectors, first_index, "%r"))
