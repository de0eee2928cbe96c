"""The bytecode encodings of the dialects that MLIR and StableHLO define. VHLO and sdy keep theirs with their ops."""
