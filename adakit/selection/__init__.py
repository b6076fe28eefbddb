"""What the target's classes probably are, which candidate is delivered, and the words for it."""
