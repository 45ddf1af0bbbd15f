"""Check, encode and rank the columns of a table."""
