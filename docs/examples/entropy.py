"""Takes the logarithm of a probability that reaches zero."""

import numpy as np

logits = np.array([1.0, 0.0])
for step in range(20):
    logits *= 2
    probabilities = np.exp(logits - logits.max())
    loss = -np.log(probabilities).mean()
    print(f"step {step} loss {loss:.3f}")
