"""The loop IR and fusion, which know no target."""
