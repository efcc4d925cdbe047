"""Tucker: a small core, and a basis for each mode."""
