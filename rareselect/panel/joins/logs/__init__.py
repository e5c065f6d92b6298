"""Features from an event log, which has many rows for a key and period.

`survey.py` names the features. `cells.py` rolls the log up by key and period, and `windows.py`
turns those cells into features. `files.py` does both for a log of any size.
"""
