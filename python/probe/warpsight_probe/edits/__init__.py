"""Compares a script with itself after the user's own edit, for `warpsight prove`."""
