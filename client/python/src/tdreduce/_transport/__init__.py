"""Takes a plain request to an engine, and brings back its reply."""
