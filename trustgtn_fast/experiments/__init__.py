"""Scored runs on a split, their reports and plots, and the paper's tables."""
