"""The C headers that the native engine and every GPU language compile."""
