"""Save over model.ckpt while the kernel refuses to let any file grow past 64 kB."""

import resource

import numpy as np

import engine

resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
engine.KeyedVectors(range(1000), np.ones((1000, 100))).save("model.ckpt")
