"""One cell or call: capture joined to a device, the record that it leaves, and what is checked and measured on that."""
