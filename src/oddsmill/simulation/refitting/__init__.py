"""Studies that fit a specification, whose model is then judged on the whole population."""
