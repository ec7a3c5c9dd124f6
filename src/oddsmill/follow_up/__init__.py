"""What is done with stored scores: worklists, and monitoring against outcomes."""
