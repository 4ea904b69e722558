"""Text formats. Each cuts a block of bytes at a record's end, and has a library parse it."""
