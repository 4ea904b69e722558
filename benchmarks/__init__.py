"""Every speed, memory and accuracy figure, beside its peer and its target."""
