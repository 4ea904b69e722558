"""The models, a folder for each, and what they share. `registry` lists them."""
