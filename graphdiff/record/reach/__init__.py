"""In the recording process: find out which of the model's own code ran, and describe it for a snapshot."""
