"""The one reader: it decides what a value, a column name and a label mean, for every interface."""
