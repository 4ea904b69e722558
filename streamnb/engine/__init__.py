"""Scores events, decides when each is learned, and counts. It reads no source and no clock."""
