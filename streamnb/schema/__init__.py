"""What a source's columns mean: which is the label, and what type each feature has."""
