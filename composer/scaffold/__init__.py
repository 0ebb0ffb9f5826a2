"""`composer init`: write a first profile."""
