"""Entry point. It sets environment variables before NumPy is imported, and then runs the suites."""

import os
import tempfile

from benchmarks.scratch import FOLDER_VARIABLE

# A machine may set these to hold OpenBLAS to older kernels, which would slow the peers most.
BLAS_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")

if __name__ == "__main__":
    for name in BLAS_VARIABLES:
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ[FOLDER_VARIABLE] = folder
        from benchmarks.runner import main

        main()
