"""Gin files for `improve`."""
