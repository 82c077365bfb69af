"""Results for a person to read: in the terminal, and as a page."""
