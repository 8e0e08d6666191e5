"""Testing backends against the spec."""
