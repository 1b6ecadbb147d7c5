"""The workloads and the contestants of `step.py` and `sample.py`."""
