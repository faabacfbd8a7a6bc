"""From the syntax of a loop, and the kinds of its variables on entry, to native functions."""
