"""Resumes from a checkpoint whose write was cut short."""

import os

import numpy as np

np.savez("checkpoint.npz", weights=np.ones((100, 100)))
os.truncate("checkpoint.npz", 50_000)
weights = np.load("checkpoint.npz")["weights"]
