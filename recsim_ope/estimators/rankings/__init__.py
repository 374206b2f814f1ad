"""Values for rankers, and for actions from a large catalogue."""
