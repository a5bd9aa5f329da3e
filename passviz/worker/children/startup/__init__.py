"""The folder that a child interpreter gets on its PYTHONPATH, for the sake of `sitecustomize`."""
