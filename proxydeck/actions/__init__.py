"""Plans, their guards, and the executor that carries them out."""
