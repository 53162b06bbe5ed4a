"""What a config does and how long that takes, from the hardware's figures alone."""
