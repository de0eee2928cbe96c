"""StableHLO on NumPy: the constant folder, and the oracle that native code is held to."""
