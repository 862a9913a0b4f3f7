"""Writing metrics to files and other sinks, and reading and plotting them."""
