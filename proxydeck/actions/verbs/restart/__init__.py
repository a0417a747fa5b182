"""`restart`: a rolling restart, made of ordinary drains and undrains. `rolling.py` is the place to start reading."""
