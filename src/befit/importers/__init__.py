"""Turn what a framework exports into one module of StableHLO functions."""
