"""Variables that change as the model runs."""
