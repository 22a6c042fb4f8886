"""The published results and the method of the paper that Twinseal implements."""
