"""Running a build on an NVIDIA GPU. `convention.py` says how, and `entry.py` and `runner.py` do it."""
