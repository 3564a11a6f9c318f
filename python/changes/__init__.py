"""The machinery of speedups.py, which needs only PyTorch.

Each change has a file. `change.py` says what all of them promise, and `sites.py` how they reach the script's models.
"""
