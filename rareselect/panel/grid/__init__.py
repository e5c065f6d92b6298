"""The panel that a log implies: a row for each entity and period, with its event and its exit."""
