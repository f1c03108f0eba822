"""One module for each op: its function, shape rule, derivatives and form in plain torch ops."""
