"""Makes a float export into a smaller or a faster one. One runtime to a file."""
