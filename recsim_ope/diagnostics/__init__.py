"""Checks on overlap, effective sample size, tails, the Markov property and models."""
