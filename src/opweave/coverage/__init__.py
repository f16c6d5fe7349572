"""What the test sweep measured: the record that ships with the package, and the pages made from it."""
