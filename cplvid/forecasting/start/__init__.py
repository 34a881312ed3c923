"""The weights that a run starts from: those of another model, or those of pretraining."""
