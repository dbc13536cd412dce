"""Random drawings that are no puzzles, from which a detector learns where objects are."""
