"""Many watched runs: repeat, bisect, the matrix, environments and the pytest plugin."""
