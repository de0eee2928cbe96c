"""What the importers of TensorFlow, ONNX and PyTorch share. Each adds only a reader, and a table with one rule an op.

A reader writes a model's nodes as they are (`dialects/graph.py`). Once the arguments' sizes are numbers or expressions,
`interpreter` runs the graph on symbolic values, and the rules write its StableHLO. `table` says how a rule is written,
and `shared/` has the ops that several frameworks have.
"""
