"""Keeps every step's activations."""

import time

import numpy as np

history = []
for _step in range(2000):
    activations = np.ones((500, 500))
    history.append(activations)
    time.sleep(0.03)
