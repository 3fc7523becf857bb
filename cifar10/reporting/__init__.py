"""What a run shows: messages, progress, TensorBoard summaries and the HTML report."""
