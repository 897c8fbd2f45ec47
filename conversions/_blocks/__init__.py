"""Block-scaled formats: many narrow elements that share one scale."""
