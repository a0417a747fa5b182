"""A primary with asynchronous replicas. `topology.py` reads one, and `operations.py` changes it."""
