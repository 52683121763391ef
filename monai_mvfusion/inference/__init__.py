"""A trained network made fast, and breasts scored with it."""
