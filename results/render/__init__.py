"""Documents, and the formats that they are written in. Nothing here knows what a document says."""
