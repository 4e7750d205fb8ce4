"""Runs the real .cu sources on the CPU, under AddressSanitizer and UBSan."""
