"""From `images/` and `dockerfiles/` to a recipe, its build context and its image."""
