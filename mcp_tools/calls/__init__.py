"""The guards around a call. `flow.py` has their order."""
