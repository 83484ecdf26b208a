"""Cohorts as streams."""
