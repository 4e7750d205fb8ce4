"""Other libraries' arrays, on the way in and out. No library is imported until one of its arrays arrives."""
