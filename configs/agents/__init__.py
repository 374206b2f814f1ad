"""The agents' gin files."""
