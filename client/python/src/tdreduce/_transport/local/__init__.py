"""The transport that computes in this process."""
