"""Operations on single numbers that round once, from the exact result."""
