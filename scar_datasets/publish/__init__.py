"""Write a dataset with its card, and move it to and from the Hub."""
