"""Check a kernel's bits, and find out why they are wrong."""
