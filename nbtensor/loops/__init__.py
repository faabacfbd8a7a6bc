"""The loop compiler: takes over a loop that recording has handed back, and gives the plain loop's very bits."""
