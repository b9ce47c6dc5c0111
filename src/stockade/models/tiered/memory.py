"""How much memory a fit takes. This can be asked before a table is read, without loading LightGBM."""

FIXED_BYTES = 400_000_000  # for the samples that the hard tier and the search for wrong labels learn from
CELL_BYTES = 1.0  # for the trees' bins
ROW_BYTES = 200  # for weights, fingerprints and scores


def fit_bytes(n_rows: int, width: int) -> int:
    """About how much a tiered model's fit on a large dense table takes, beyond the table itself."""
    return int(FIXED_BYTES + n_rows * (ROW_BYTES + CELL_BYTES * width))
