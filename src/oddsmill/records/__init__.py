"""Find the files of a store, cut it into shards, and turn their columns into effects."""
