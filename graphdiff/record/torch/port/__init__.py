"""The part of a port that needs torch. The old model gives a `reference`, and `verifying` holds the new one to it."""
