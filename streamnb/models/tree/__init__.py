"""An ID3 tree on a sliding window."""
