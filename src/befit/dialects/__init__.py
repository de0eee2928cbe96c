"""The operations, types and attributes that befit knows, one module or folder for each dialect."""
