"""A web page that subscribes to a server like any other client."""
