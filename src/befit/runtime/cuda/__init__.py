"""Running a build on an NVIDIA GPU. `convention.py` says how, and `entry.py` does it."""
