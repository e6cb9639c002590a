"""Type aliases that several subpackages use."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

type Array = NDArray[np.floating]
type Float64Array = NDArray[np.float64]
type Tensors = Mapping[str, Tensor]  # a batch, or a model's outputs
