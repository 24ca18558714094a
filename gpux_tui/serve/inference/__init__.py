"""A loaded model that answers a server's requests, whatever their transport."""
