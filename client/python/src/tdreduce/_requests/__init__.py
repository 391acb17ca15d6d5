"""Plain requests and replies, and the way between them and the caller's spellings."""
