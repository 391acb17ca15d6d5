"""Turns a Python function over symbols into the nodes of one request."""
