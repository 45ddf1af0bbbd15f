"""From held-out predictions to the tables of a study."""
