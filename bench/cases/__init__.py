"""The kinds of work that are measured. test_speed.py lists the cases themselves."""
