"""`make gpu-check`. It runs on a bare GPU image, so it imports only the engine and the methods."""
