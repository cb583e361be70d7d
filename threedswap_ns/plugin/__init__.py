"""nerfstudio's configs, DataManager, Model, Pipeline and Trainer, as thin adapters."""
