"""From kernels and stream programs to LLVM IR, and on to object code."""
