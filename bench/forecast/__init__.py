"""The `forecast` preset beside its peers, on the same split by time and the same leads."""
