"""What an operator can ask and order. Each returns values, and prints nothing."""
