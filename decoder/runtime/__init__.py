"""What the decoder runs on: options, devices, fast products, files of weights and the background thread."""
