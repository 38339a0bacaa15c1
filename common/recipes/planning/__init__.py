"""Choosing a recipe for a user's own data, behind ``dgseg new``."""
