"""Running a float model on data: the forms of data, observers, and recorded runs."""
