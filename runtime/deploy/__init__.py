"""A trained net as `predict` and `export` see it: from its inputs to its predictions."""
