"""Reads the caller's objects, of any library, as trees of tensors."""
