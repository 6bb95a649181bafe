"""`jitney explain`: read a situation (`cluster.py`, `server.py`), advise on it, and report both."""
