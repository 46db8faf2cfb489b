"""Steps, their keys and their scheduling. It is handed its executor."""
