"""Discovery of what a machine has and what a program needs, and validation of recipes."""
