"""Newton's method and its companions, on rows of features."""
