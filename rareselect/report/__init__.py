"""report.html: charts and HTML from a saved run. It computes no statistics."""
