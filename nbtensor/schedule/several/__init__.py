"""From one tensor graph to work for several devices: a piece of each array for each, and then jobs in stages."""
