"""One record under each model: the workstation of Horsch, Giger and Metz (2008)."""
