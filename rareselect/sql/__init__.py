"""Write a saved model as one SQL query over the raw tables."""
