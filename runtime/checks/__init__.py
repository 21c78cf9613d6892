"""What is refused before a net runs."""
