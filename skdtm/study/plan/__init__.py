"""Who is analysed, by which models, in which folds."""
