"""Checks arguments, and launches built kernels on a GPU or in the simulator. Nothing here needs MLIR.

The public names are those of `tilewright`.
"""

import time

_IMPORTED_AT = time.time()  # a source file that changes after this may not be the code that is running

__all__: list[str] = []
