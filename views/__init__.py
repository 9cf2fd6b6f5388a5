"""What others see of our values: JSON shapes and pictures. No I/O."""
