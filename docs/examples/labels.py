"""Looks up three classes by labels that start at 1."""

import numpy as np

class_weights = np.array([0.2, 0.3, 0.5])
labels = np.array([1, 2, 1, 3, 2])
weights = class_weights[labels]
