"""The work itself, as plain functions and objects from batch to batch. Nothing here knows of Beam."""
