"""The machine at hand: its devices, precision, memory and compiler."""
