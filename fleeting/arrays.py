"""Type aliases for the arrays that pass between modules."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# A NumPy array on the CPU backend, and a CuPy array on the CUDA backend.
DeviceArray: TypeAlias = Any

# These two tell a reader the precision. The type checker does not hold them apart, since NumPy's stubs lose the
# precision in most arithmetic.
Float32Array: TypeAlias = NDArray[np.floating[Any]]
Float64Array: TypeAlias = NDArray[np.floating[Any]]
