"""Our successor to the authors' network. Read `windows.py`, `network.py`, then `relations.py`."""
