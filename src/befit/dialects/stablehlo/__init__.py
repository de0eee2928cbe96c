"""StableHLO, the operation set that every importer produces."""
