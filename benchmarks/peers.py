"""Keeps the results of other libraries, which are slow to measure and do not change."""

import json

from benchmarks.measure import blas_in_use


class Peers:
    """A cache of the peers' results: for one run, or with a file, for all runs on the same BLAS."""

    def __init__(self, path=None):
        self._path = path
        self._known = json.loads(path.read_text()) if path and path.exists() else {}
        self._blas = blas_in_use()

    def result(self, label, measure):
        """Return the dict that is kept under this label, calling ``measure`` if there is none."""
        key = f"{label} {self._blas}"
        if key not in self._known:
            self._known[key] = measure()
            if self._path:
                self._path.write_text(json.dumps(self._known))
        return dict(self._known[key])
