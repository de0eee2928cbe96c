"""The schedule phase: each kernel's loops, tiles, vectors, scratch memory and units of parallel work, as attributes.

`dialects/schedules.py` says what they mean, and `verifier.py` which ones are valid, since a person may edit them.
"""
