"""Following a server as a subscriber: the running score, its wording, and the views in a terminal."""
