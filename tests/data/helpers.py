def spelled(ratings):
    """The ratings as (source id, target id, level name)."""
    source = ratings.users.names(ratings.source).to_pylist()
    target = ratings.users.names(ratings.target).to_pylist()
    level = [ratings.levels.names[i] for i in ratings.level]
    return list(zip(source, target, level, strict=True))
