"""Cuts a signal into more windows than it holds."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

signal = np.ones(1_000_000)
windows = as_strided(signal, shape=(len(signal), 400), strides=(160 * 8, 8))
energy = windows.sum(axis=1)
