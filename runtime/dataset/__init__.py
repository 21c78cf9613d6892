"""Building a database and its mean file from images or arrays."""
