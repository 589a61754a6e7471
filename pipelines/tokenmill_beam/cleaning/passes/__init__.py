"""Applying the steps: the rounds of a recipe, their stages, and the list of what they took out."""
