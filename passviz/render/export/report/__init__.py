"""The whole trace as one HTML file that needs no network."""
