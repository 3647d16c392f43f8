"""Ratings: reading, generating, splitting and writing them. Nothing here imports torch."""

from trustgtn_fast.data.cells import as_text
from trustgtn_fast.data.datasets import DATASETS, load_dataset, load_node2vec
from trustgtn_fast.data.generate import generate_ratings
from trustgtn_fast.data.levels import MAX_LEVELS, Levels
from trustgtn_fast.data.loading import load_split, read_split
from trustgtn_fast.data.ratings import MAX_RATINGS, MAX_USERS, Ratings
from trustgtn_fast.data.readers import ReadOptions, read_features, read_pairs, read_ratings
from trustgtn_fast.data.splits import Split, split_ratings
from trustgtn_fast.data.users import TRUSTEE, TRUSTER, Users
from trustgtn_fast.data.writer import write_csv

__all__ = [
    "DATASETS",
    "MAX_LEVELS",
    "MAX_RATINGS",
    "MAX_USERS",
    "TRUSTEE",
    "TRUSTER",
    "Levels",
    "Ratings",
    "ReadOptions",
    "Split",
    "Users",
    "as_text",
    "generate_ratings",
    "load_dataset",
    "load_node2vec",
    "load_split",
    "read_features",
    "read_pairs",
    "read_ratings",
    "read_split",
    "split_ratings",
    "write_csv",
]
