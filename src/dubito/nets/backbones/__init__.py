"""What turns an image or a text into features: pretrained networks, and n-grams."""
