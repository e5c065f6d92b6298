"""Other tables, joined to the panel by key or as of a time. Their columns become the panel's own.

A join never adds or drops a row. `match.py` defines which row of a table each panel row gets.
`files.py` applies that to tables of any size, and sql/joins.py writes it as a query.
"""
