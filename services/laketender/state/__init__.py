"""What is remembered between runs. The timeline is the truth: losing this store never harms a table."""
