"""Models of what people pick."""
