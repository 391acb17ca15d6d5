"""Sends what is too large for one quick message in pieces. `routes` chooses how."""
