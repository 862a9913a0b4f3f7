"""The figures and the HTML report of a sweep."""
