"""Recipes and budgets."""
