"""The checks behind `composer doctor`, which inspect an environment and run smoke tests."""
