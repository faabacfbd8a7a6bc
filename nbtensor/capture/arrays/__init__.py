"""Arrays as the graph sees them: their values, their memory, and what a flush stores."""
