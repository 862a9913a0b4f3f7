"""From a fitted model and its training rows to a risk bound."""
