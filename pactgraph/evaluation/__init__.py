"""Score teams on data sets, and compare them."""
