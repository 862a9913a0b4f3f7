"""Decision stumps and decision trees."""
