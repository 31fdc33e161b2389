"""What the commands do for a person or a script at a terminal. `cli` only reads their arguments."""
