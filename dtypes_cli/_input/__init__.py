"""What users type and save: numbers, text tables, and arrays in files."""
