"""Sources and sinks. They move events and records, and know nothing of learners."""
