"""What the judges of casts and of products share."""
