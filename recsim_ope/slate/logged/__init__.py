"""Logs of slates, and how policies are valued on them."""
