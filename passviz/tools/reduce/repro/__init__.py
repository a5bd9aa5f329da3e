"""Writes the script and the test that show a fault: the model, its flow and an assertion."""
