"""What each op of a TensorFlow graph computes. `saved_model/` reads the graphs, and `graphs/` lowers them."""
