"""Pictures of models and of experiments. They are drawn from plain data, such as `describe` gives."""
