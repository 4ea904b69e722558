"""Source to engine to sink, and the state that lets a killed job carry on."""
