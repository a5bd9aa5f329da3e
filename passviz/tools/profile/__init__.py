"""`passviz profile`: times each op of the finished program, and traces it to its cause."""
