"""Cases that are known to fail, and oracles that are known to be wrong, each with the reason."""


# Patterns match format/domain/operator/version/role/dtype/name.
KNOWN = []

# Patterns match oracle/operator/version/role/dtype. The next oracle is asked instead.
ORACLE_FAULTS = []
