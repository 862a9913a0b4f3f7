"""The implementations behind `radjax.losses`."""
