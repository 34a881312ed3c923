"""An exported model: a folder with a config, weights and a card, which may come from a stranger."""
