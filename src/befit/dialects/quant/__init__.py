"""The quantized element types of MLIR."""
