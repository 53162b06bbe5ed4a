"""The model's accuracy and speed on recorded sweeps, and the fitting of what ships."""
