"""Reading a TensorFlow SavedModel without TensorFlow, into functions of the `tf` dialect."""

from befit.importers.saved_model.folder import import_saved_model, is_saved_model

__all__ = ["import_saved_model", "is_saved_model"]
