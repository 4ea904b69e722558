"""The compiled loops. All of the models' maths lives here, and nothing here allocates."""
