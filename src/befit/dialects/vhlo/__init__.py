"""VHLO, the versioned form in which StableHLO is saved. It exists only on the way from a file and on the way to one."""
