"""Continual visual control: environments, Dreamer, CURL, and predictive replay for agents."""
