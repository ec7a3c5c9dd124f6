"""Run shards on an executor, and show their progress."""
