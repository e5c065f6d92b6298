"""report.html: sentences, tables and charts from a saved run. It never reads the data."""
