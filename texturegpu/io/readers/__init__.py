"""A reader for each library or format. `formats.py` imports one when a file first needs it."""
