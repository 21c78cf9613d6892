"""What a repository adds to an analysis: configuration, suppressions, and rewriting its files."""
