"""The fault simulation: one action on the sandbox, in virtual time, with several things going wrong at once.

    python -m tests.faults 1234        # one seed, with every statement and fault that it led to
    python -m bench.faults             # many seeds

`scenario.py` draws a cluster, a verb and faults from a seed, and plays them. `rules.py` judges the run by the eight
rules of docs/actions.md. It looks only at the simulated servers and at what the console reports.
"""
