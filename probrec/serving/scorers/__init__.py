"""The scorers that most models use. A model with a scorer of its own keeps it beside itself."""
