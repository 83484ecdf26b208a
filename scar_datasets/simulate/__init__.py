"""Recipes, and how a subject is drawn from one."""
