"""Checks on this machine: its results against the reference, its health and its speed."""
