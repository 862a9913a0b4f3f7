"""The labelings that a two-valued class gives a sample: their count and VC dimension."""
