"""Small models and passes, one story each."""
