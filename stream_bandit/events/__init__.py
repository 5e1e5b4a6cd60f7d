"""What producers send: the shapes of impressions and clicks, and how to read them."""
