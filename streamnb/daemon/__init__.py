"""`streamnb serve`: the runner that never ends, with HTTP beside it."""
