"""The three file formats of a module: MLIR text, MLIR bytecode and BEF."""
