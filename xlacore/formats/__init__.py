"""Programs in files: StableHLO and HLO, in and out."""
