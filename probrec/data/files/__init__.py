"""Reading interactions from files."""
