"""The intermediate representation: dtypes, symbolic dims, primitives and graphs."""
