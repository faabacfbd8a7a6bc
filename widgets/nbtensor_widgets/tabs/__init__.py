"""What each tab shows, as plain data for the template of the same name."""
