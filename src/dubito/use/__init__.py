"""What a trained model is used for. Each folder has one feature, with any record and page."""
