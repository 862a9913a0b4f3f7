"""Localized classes: the members of a star hull with a bounded mean square on the sample."""
