"""Files: their formats, and the ratings, pairs and features that they hold."""
