"""What is stored: a run's folder and settings, opening a model, whom it has seen, and carrying on with it."""
