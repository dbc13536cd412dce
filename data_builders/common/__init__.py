"""What the datasets share: reading archives, and writing shards and files."""
